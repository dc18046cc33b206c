package cli

import (
	"uuid"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
)

type hubSearchCommand struct {
	Text  string      `arg:"" optional:"" help:"A recipient, a domain, a Message-ID, a digest or an id. Without one, the latest mail."`
	State *item.State `placeholder:"STATE" help:"Only this state, such as queued, sent, failed, unknown or refused."`
	Agent string      `placeholder:"NAME" help:"Only this agent's mail."`
	Limit uint32      `default:"50" help:"Most messages to list; 0 lists all."`
	hubFlags
	jsonFlag
}

func (c *hubSearchCommand) Run(e *commandEnv) error {
	const pageSize = 500
	return c.withHub(e, func(h *hub.Service) error {
		q := admin.SearchQuery{Text: c.Text, Agent: c.Agent, Limit: pageSize}
		if c.State != nil {
			q.State = *c.State
		}
		var found []view.Summary
		for more := true; more; more = q.BeforeID != uuid.Nil() {
			if c.Limit > 0 {
				q.Limit = min(pageSize, int(c.Limit)-len(found))
			}
			if q.Limit == 0 {
				defer printLimitNotice(e, int(c.Limit))
				break
			}
			page, err := admin.SearchMessages.Call(e.ctx, h, q)
			if err != nil {
				return err
			}
			found, q.BeforeID = append(found, page.Items...), page.Next
		}
		return printSummaries(e, found, c.jsonFlag, "No message matches.")
	})
}
