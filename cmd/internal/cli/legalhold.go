package cli

import (
	"cmp"
	"fmt"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/retention"
)

type legalHoldCommands struct {
	Place placeLegalHoldCommand `cmd:"" help:"Keep a message, all that names an address, or everything."`
	Lift  liftLegalHoldCommand  `cmd:"" help:"End a legal hold."`
	List  listLegalHoldsCommand `cmd:"" help:"List the legal holds in force."`
}

type placeLegalHoldCommand struct {
	scopeFlags
	All  bool   `xor:"scope" env:"-" help:"All content, now and to come."`
	Note string `placeholder:"TEXT" help:"Why, such as a case number."`
	dataFlags
	jsonFlag
}

func (c *placeLegalHoldCommand) Run(e *commandEnv) error {
	scope, err := c.parseScope()
	if err != nil {
		return err
	} else if scope == (retention.ContentScope{}) && !c.All {
		return newUsageError("give --address, --message or --all")
	}
	hold, err := admin.PlaceLegalHold.Call(e.ctx, c.newClient(), admin.LegalHoldRequest{Scope: scope, RequestedBy: getOperator(), Note: c.Note})
	if err != nil {
		return err
	}
	return printResult(e, c.jsonFlag, hold, fmt.Sprintf("Legal hold %s covers %s.", hold.ID, describeLegalHoldScope(hold)))
}

func describeLegalHoldScope(hold retention.LegalHold) string {
	if hold.MessageID != uuid.Nil() {
		return "message " + hold.MessageID.String()
	}
	return cmp.Or(string(hold.Address), "everything")
}

type liftLegalHoldCommand struct {
	ID uuid.UUID `arg:"" help:"The legal hold's id."`
	dataFlags
	jsonFlag
}

func (c *liftLegalHoldCommand) Run(e *commandEnv) error {
	if _, err := admin.LiftLegalHold.Call(e.ctx, c.newClient(), admin.LegalHoldRequest{ID: c.ID, RequestedBy: getOperator()}); err != nil {
		return err
	}
	return printResult(e, c.jsonFlag, map[string]uuid.UUID{"id": c.ID}, "Lifted legal hold "+c.ID.String()+".")
}

type listLegalHoldsCommand struct {
	dataFlags
	jsonFlag
}

func (c *listLegalHoldsCommand) Run(e *commandEnv) error {
	holds, err := admin.ListLegalHolds.Call(e.ctx, c.newClient(), admin.None{})
	if err != nil {
		return err
	}
	return printList(e, c.jsonFlag, holds, "No legal hold is in force.", []string{"ID", "SINCE", "BY", "COVERS", "NOTE"}, func(h retention.LegalHold) []string {
		return []string{h.ID.String(), terminal.FormatTime(h.PlacedAt), h.PlacedBy, describeLegalHoldScope(h), h.Note}
	})
}
