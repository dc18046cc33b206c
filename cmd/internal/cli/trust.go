package cli

import (
	"errors"
	"fmt"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/authorization"
)

type trustCommands[T targetFlags] struct {
	List   trustListCommand[T]   `cmd:"" default:"withargs" help:"List the trusted recipients."`
	Revoke trustRevokeCommand[T] `cmd:"" help:"Hold new mail to a trusted recipient again."`
}

type trustListCommand[T targetFlags] struct {
	Target T `embed:""`
	jsonFlag
}

func (c *trustListCommand[T]) Run(e *commandEnv) error {
	return c.Target.withService(e, func(service admin.Executor) error {
		trusts, err := admin.ListTrustedRecipients.Call(e.ctx, service, admin.None{})
		if err != nil {
			return err
		}
		return printList(e, c.jsonFlag, trusts, "No reviewer has trusted a recipient.", []string{"ADDRESS", "AGENT", "BY", "SINCE"},
			func(t approval.TrustedRecipient) []string {
				return []string{string(t.Address), t.Agent, t.By, terminal.FormatTime(t.Since)}
			})
	})
}

type trustRevokeCommand[T targetFlags] struct {
	Address string `arg:"" help:"The recipient, or its id in 'trust list --json'."`
	Agent   string `placeholder:"NAME" help:"Only for this agent. Without it, for every agent."`
	Target  T      `embed:""`
	jsonFlag
}

func (c *trustRevokeCommand[T]) Run(e *commandEnv) error {
	var addressKey string
	id, idErr := uuid.Parse(c.Address)
	if idErr != nil {
		named, err := authorization.ParseEnvelope("", []string{c.Address})
		if err != nil {
			return usageError{err}
		}
		addressKey = named.To[0].Key()
	}
	return c.Target.withService(e, func(service admin.Executor) error {
		trusts, err := admin.ListTrustedRecipients.Call(e.ctx, service, admin.None{})
		if err != nil {
			return err
		}
		var errs []error
		for _, t := range trusts {
			switch {
			case c.Agent != "" && c.Agent != t.Agent:
			case idErr != nil && t.Address == hub.UnavailableAddress:
				errs = append(errs, fmt.Errorf("the address trusted by %s is unknown while its sidecar is offline; to revoke it, give the id %s", t.By, t.ID))
			case idErr != nil && t.Address.Key() == addressKey, idErr == nil && t.ID == id:
				errs = append(errs, c.revokeTrust(e, service, t))
			}
		}
		if len(errs) == 0 {
			return fmt.Errorf("no reviewer has trusted %s", c.Address)
		}
		return errors.Join(errs...)
	})
}

func (c *trustRevokeCommand[T]) revokeTrust(e *commandEnv, service admin.Executor, t approval.TrustedRecipient) error {
	if _, err := admin.RevokeTrust.Call(e.ctx, service, admin.RevokeTrustRequest{ID: t.ID, RequestedBy: getOperator()}); err != nil {
		return err
	}
	return printResult(e, c.jsonFlag, t, fmt.Sprintf("%s is no longer trusted for agent %s", t.Address, t.Agent))
}
