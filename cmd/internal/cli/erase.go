package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/retention"
)

// scopeFlags selects content. The flags have no environment variables.
type scopeFlags struct {
	Address string `placeholder:"ADDR" xor:"scope" env:"-" help:"Everything that names this address, anywhere."`
	Message string `placeholder:"ID" xor:"scope" env:"-" help:"This message, by its id or the start of it; or inbound mail or a model call, by its whole id."`
}

func (f scopeFlags) parseScope() (retention.ContentScope, error) {
	scope := retention.ContentScope{Message: strings.TrimSpace(f.Message)}
	if f.Address == "" {
		return scope, nil
	}
	var err error
	scope.Address, err = parseAddressFlag("--address", f.Address)
	return scope, err
}

type eraseCommand[T targetFlags] struct {
	scopeFlags
	DryRun bool `help:"List what would be erased, and erase nothing."`
	Target T    `embed:""`
	jsonFlag
}

func (c *eraseCommand[T]) Run(e *commandEnv) error {
	scope, err := c.parseScope()
	if err != nil {
		return err
	} else if scope == (retention.ContentScope{}) {
		return newUsageError("give --address or --message")
	}
	erasure := retention.ErasureRequest{ContentScope: scope, Reviewer: getOperator(), DryRun: c.DryRun}
	return c.Target.withService(e, func(service admin.Executor) error {
		if h, isHub := service.(*hub.Service); isHub {
			return c.eraseInFleet(e, h, erasure)
		}
		return c.eraseLocally(e, service, erasure)
	})
}

func (c *eraseCommand[T]) getActionLabel() string {
	if c.DryRun {
		return "would erase"
	}
	return "erased"
}

func (c *eraseCommand[T]) describeResult(r retention.ErasureResult) string {
	if r.RetentionReason != "" {
		return fmt.Sprintf("KEPT %s %s: %s", r.Kind, r.ID, r.RetentionReason)
	}
	return fmt.Sprintf("%s %s %s", c.getActionLabel(), r.Kind, r.ID)
}

func (c *eraseCommand[T]) eraseLocally(e *commandEnv, service admin.Executor, erasure retention.ErasureRequest) error {
	var erased, kept int
	_, err := admin.Erase.Stream(e.ctx, service, erasure, func(r retention.ErasureResult) error {
		if r.RetentionReason != "" {
			kept++
		} else {
			erased++
		}
		return printResult(e, c.jsonFlag, r, c.describeResult(r))
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(e.stderr, "In all: %s %d, kept %d.\n"+
		"Out of reach: backups, proofs, a locked archive, policy text, and the sender's mailbox and Message-ID in records.\n", c.getActionLabel(), erased, kept)
	if kept > 0 {
		return errors.New("not everything can be erased yet; retry when the listed reasons no longer apply")
	}
	return nil
}

func (c *eraseCommand[T]) eraseInFleet(e *commandEnv, h *hub.Service, erasure retention.ErasureRequest) error {
	list, broadcast, err := h.Erase(e.ctx, erasure)
	for _, r := range list {
		err = errors.Join(err, printResult(e, c.jsonFlag, r, r.Ledger+": "+c.describeResult(r.ErasureResult)))
	}
	if err != nil {
		return err
	}
	fmt.Fprintln(e.stderr, "Out of reach: retired sidecars' disks, backups, proofs, a locked archive, policy text, and the sender's mailbox and Message-ID in records.")
	err = reportBroadcastResult(e, broadcast)
	if err == nil && len(broadcast.PendingLedgers) > 0 {
		err = errors.New("not every sidecar has answered, so the erasure may be incomplete")
	}
	return err
}
