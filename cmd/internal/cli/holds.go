package cli

import (
	"fmt"

	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/mime"
)

type mailFilter struct {
	Agent string `placeholder:"NAME" help:"Only this agent's mail."`
	Rule  string `placeholder:"NAME" help:"Only mail on which this rule fired."`
}

func (f *mailFilter) buildQuery(states ...item.State) admin.Query {
	return admin.Query{States: states, Agent: f.Agent, Rule: f.Rule}
}

type holdsCommand[T targetFlags] struct {
	Target T `embed:""`
	jsonFlag
	mailFilter
}

func (c *holdsCommand[T]) Run(e *commandEnv) error {
	return c.Target.withService(e, func(service admin.Executor) error {
		query := c.buildQuery(item.Held)
		if err := printMatchingMessages(e, service, query, c.jsonFlag, "Nothing is held."); err != nil {
			return err
		}
		query.States, query.Limit = []item.State{item.Unknown, item.Failed, item.Stalled}, 1
		errorItems, err := admin.ListMessages.Call(e.ctx, service, query)
		if len(errorItems) > 0 {
			hint := "`outseal messages --state unknown,failed,stalled`"
			if errorItems[0].Sidecar != "" {
				hint = "`outseal hub search --state unknown`, failed and stalled"
			}
			fmt.Fprintf(e.stderr, "Other mail needs a person too: see %s.\n", hint)
		}
		return err
	})
}

type messagesCommand struct {
	dataFlags
	jsonFlag
	mailFilter
	State []item.State `placeholder:"STATE" help:"Only these states, such as queued, sent, failed, unknown or refused."`
	Limit int          `default:"50" help:"Most messages to list; 0 lists all."`
}

func (c *messagesCommand) Run(e *commandEnv) error {
	query := c.buildQuery(c.State...)
	query.NewestFirst, query.Limit = true, c.Limit
	return printMatchingMessages(e, c.newClient(), query, c.jsonFlag, "No messages.")
}

func printMatchingMessages(e *commandEnv, service admin.Executor, query admin.Query, format jsonFlag, emptyText string) error {
	list, err := admin.ListMessages.Call(e.ctx, service, query)
	if err != nil {
		return err
	}
	if query.Limit > 0 && len(list) == query.Limit {
		defer printLimitNotice(e, query.Limit)
	}
	return printSummaries(e, list, format, emptyText)
}

func printSummaries(e *commandEnv, list []view.Summary, format jsonFlag, emptyText string) error {
	return printList(e, format, list, emptyText, messageTableHeader, func(s view.Summary) []string {
		if s.Sidecar != "" && s.Subject == "" && s.UnavailableReason != "" {
			s.Subject = "(" + s.UnavailableReason + ")"
		}
		if s.Channel == item.ChannelApproval {
			return formatMessageRow(s, "(asks for approval)")
		}
		return formatMessageRow(s, summarizeRecipients(s.To))
	})
}

var messageTableHeader = []string{"ID", "RECEIVED", "STATE", "AGENT", "TO", "RULES", "SUBJECT"}

func formatMessageRow(s view.Summary, to string) []string {
	return []string{s.ID.String(), terminal.FormatTime(s.Received), string(s.State), s.Agent, to, joinStrings(s.Rules), terminal.Truncate(s.Subject, 60)}
}

// summarizeRecipients returns the first address in to and the count of the others.
func summarizeRecipients(to []mime.Address) string {
	if len(to) > 1 {
		return fmt.Sprintf("%s +%d", to[0], len(to)-1)
	}
	return joinStrings(to)
}

func printLimitNotice(e *commandEnv, limit int) {
	fmt.Fprintf(e.stderr, "Only the latest %d are listed; --limit 0 lists all.\n", limit)
}
