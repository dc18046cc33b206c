package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
)

type hubPauseFlags struct {
	// An inherited environment variable must not restrict a pause to one agent.
	Agent string `placeholder:"NAME" env:"-" help:"Only this agent. Without it, every agent."`
	Note  string `placeholder:"TEXT" help:"A note for the record."`
	hubFlags
	jsonFlag
}

type (
	hubPauseCommand  struct{ hubPauseFlags }
	hubResumeCommand struct{ hubPauseFlags }
)

func (c *hubPauseCommand) Run(e *commandEnv) error  { return c.setPaused(e, true, "held") }
func (c *hubResumeCommand) Run(e *commandEnv) error { return c.setPaused(e, false, "queued again") }

func (f *hubPauseFlags) setPaused(e *commandEnv, pause bool, effect string) error {
	agent := strings.TrimSpace(f.Agent)
	if err := egress.ValidateName(agent); agent != "" && err != nil {
		return newUsageError("--agent: %w", err)
	}
	return f.withHub(e, func(h *hub.Service) error {
		messageCount, broadcast, err := h.SetPaused(e.ctx, pause, admin.PauseRequest{Agent: agent, RequestedBy: getOperator(), Note: f.Note})
		if err != nil {
			return err
		}
		if known, err := h.HasAgentSubmitted(e.ctx, agent); agent != "" && !known && err == nil {
			fmt.Fprintf(e.stderr, "No agent called %s has sent mail in this fleet; check the name.\n", agent)
		}
		return errors.Join(printResult(e, f.jsonFlag, struct {
			Messages int `json:"messages"`
			hub.BroadcastResult
		}{messageCount, broadcast}, fmt.Sprintf("%s %s.", formatCount(messageCount, "message"), effect)), reportBroadcastResult(e, broadcast))
	})
}

type hubCommandsCommand struct {
	Policy int64  `placeholder:"VERSION" env:"-" help:"Only each sidecar's verdict on this policy version."`
	Limit  uint32 `default:"50" help:"Most commands to list; 0 lists all."`
	hubFlags
	jsonFlag
}

func (c *hubCommandsCommand) Run(e *commandEnv) error {
	return c.withHub(e, func(h *hub.Service) error {
		commands, err := h.RPC.ListCommands(e.ctx, c.Policy, int(c.Limit))
		if err != nil {
			return err
		}
		if c.Limit > 0 && len(commands) == int(c.Limit) {
			defer printLimitNotice(e, int(c.Limit))
		}
		heading := []string{"QUEUED", "LEDGER", "COMMAND", "BY", "STATE", "REASON"}
		return printList(e, c.jsonFlag, commands, "No commands.", heading, func(c rpc.Command) []string {
			return []string{terminal.FormatTime(c.CreatedAt), c.Ledger, strings.TrimSuffix(fmt.Sprint(c.Op, " ", c.PolicyVersion), " 0"), c.Author, string(c.State), c.Reason}
		})
	})
}

// reportBroadcastResult prints the applied and pending sidecars, and returns an error if any rejected the command.
func reportBroadcastResult(e *commandEnv, broadcast hub.BroadcastResult) error {
	fmt.Fprintf(e.stderr, "Done on %s.\n", formatCount(broadcast.AppliedCount, "sidecar"))
	if n := len(broadcast.PendingLedgers); n > 0 {
		fmt.Fprintf(e.stderr, "No answer yet from %s, among them %s; see `outseal hub commands`.\n", formatCount(n, "sidecar"), strings.Join(broadcast.PendingLedgers[:min(n, 5)], ", "))
	}
	return broadcast.Err()
}
