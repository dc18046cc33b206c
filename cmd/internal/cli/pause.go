package cli

import (
	"fmt"
	"strings"

	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/queue"
)

type pauseFlags struct {
	// An inherited OUTSEAL_AGENT must not restrict a pause to one agent.
	Agent string `placeholder:"NAME" env:"OUTSEAL_PAUSE_AGENT" help:"Only this agent. Without it, every agent."`
	Note  string `placeholder:"TEXT" help:"A note for the record."`
	dataFlags
	jsonFlag
}

type (
	pauseCommand  struct{ pauseFlags }
	resumeCommand struct{ pauseFlags }
)

func (c *pauseCommand) Run(e *commandEnv) error { return c.setPaused(e, admin.Pause, "held") }
func (c *resumeCommand) Run(e *commandEnv) error {
	return c.setPaused(e, admin.Resume, "queued again")
}

func (f *pauseFlags) setPaused(e *commandEnv, op *admin.Operation[admin.PauseRequest, admin.None, int], effect string) error {
	n, err := op.Call(e.ctx, f.newClient(), admin.PauseRequest{Agent: f.Agent, RequestedBy: getOperator(), Note: f.Note})
	if err != nil {
		return err
	}
	pauses, err := admin.ListPauses.Call(e.ctx, f.newClient(), admin.None{})
	if err != nil {
		return err
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s.", formatCount(n, "message"), effect)
	for _, p := range pauses {
		scopeLabel := "All mail"
		if p.Agent != "" {
			scopeLabel = "Mail of agent " + p.Agent
		}
		fmt.Fprintf(&text, "\n%s is paused, by %s since %s.", scopeLabel, p.By, terminal.FormatTime(p.Since))
	}
	if len(pauses) == 0 {
		text.WriteString(" Nothing is paused.")
	}
	return printResult(e, f.jsonFlag, struct {
		Messages int           `json:"messages"`
		Pauses   []queue.Pause `json:"pauses"`
	}{n, append([]queue.Pause{}, pauses...)}, text.String())
}
