package cli

import (
	"fmt"

	"github.com/outseal/outseal/cmd/internal/control"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/item"
)

type decisionCommand[T targetFlags] struct {
	ID   string `arg:"" help:"The message's id, or enough of its start."`
	Note string `placeholder:"TEXT" help:"A note for the record. The agent can read it."`
	jsonFlag
	Target T `embed:""`
}

type approveCommand[T targetFlags] struct {
	decisionCommand[T]
	Option int      `placeholder:"N" help:"The answer to a question, counted from 1."`
	Trust  []string `placeholder:"ADDR" help:"Also let this ${trust_scope} without a new-recipient hold."`
}

type (
	denyCommand[T targetFlags]     struct{ decisionCommand[T] }
	withdrawCommand[T targetFlags] struct{ decisionCommand[T] }
	resendCommand[T targetFlags]   struct{ decisionCommand[T] }
	closeCommand[T targetFlags]    struct{ decisionCommand[T] }
)

func (c *approveCommand[T]) Run(e *commandEnv) error {
	trusted, err := authorization.ParseEnvelope("", c.Trust)
	if err != nil {
		return usageError{err}
	}
	return c.runDecision(e, approval.Decision{Action: approval.ActionApprove, Choice: c.Option, TrustedRecipients: trusted.To})
}

func (c *denyCommand[T]) Run(e *commandEnv) error {
	return c.runDecision(e, approval.Decision{Action: approval.ActionDeny})
}
func (c *withdrawCommand[T]) Run(e *commandEnv) error {
	return c.runDecision(e, approval.Decision{Action: approval.ActionWithdraw})
}
func (c *resendCommand[T]) Run(e *commandEnv) error {
	return c.runDecision(e, approval.Decision{Action: approval.ActionResend})
}
func (c *closeCommand[T]) Run(e *commandEnv) error {
	return c.runDecision(e, approval.Decision{Action: approval.ActionClose})
}

func (c *decisionCommand[T]) runDecision(e *commandEnv, d approval.Decision) error {
	return c.Target.withService(e, func(service admin.Executor) error {
		detail, err := admin.GetMessage.Call(e.ctx, service, c.ID)
		if err != nil {
			return err
		}
		d.ID, d.Binding, d.Revision, d.Reviewer, d.Note = detail.ID, detail.Binding, detail.Revision, getOperator(), c.Note
		s, err := admin.Decide.Call(e.ctx, service, d)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("%s is %s", s.ID, s.State)
		if len(s.PendingQuorums) > 0 {
			text = fmt.Sprintf("Your approval is counted. %s needs %s.", s.ID, formatCount(s.PendingQuorums[0].Approvals, "more approval"))
		} else if d.Action == approval.ActionApprove {
			text = fmt.Sprintf("%s is approved", s.ID)
		}
		err = printResult(e, c.jsonFlag, s, text)
		if client, isLocal := service.(control.Client); isLocal && s.State == item.Queued && !control.IsServerRunning(e.ctx, client.Dir) {
			fmt.Fprintln(e.stderr, "No server is running; it will be sent when one starts.")
		}
		return err
	})
}
