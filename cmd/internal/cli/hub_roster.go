package cli

import (
	"fmt"
	"slices"

	"github.com/outseal/outseal/cmd/internal/control"
	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/hub/ingest"
	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress"
)

type hubEnrollCommand struct {
	Name string `arg:"" help:"A name for the sidecar, or for all that will share the token."`
	hubFlags
	jsonFlag
}

func (c *hubEnrollCommand) Run(e *commandEnv) error {
	if err := egress.ValidateName(c.Name); err != nil {
		return usageError{err}
	}
	return c.withHub(e, func(h *hub.Service) error {
		token, err := ingest.CreateEnrolmentToken(e.ctx, h.Store, c.Name, getOperator())
		if err != nil {
			return err
		}
		fmt.Fprintln(e.stderr, "Save the token to a file for `outseal serve --hub URL --hub-token-file FILE`. The hub does not keep it.")
		return printResult(e, c.jsonFlag, map[string]string{"name": c.Name, "token": token.Encode()}, token.Encode())
	})
}

type hubRevokeCommand struct {
	Name string `arg:"" help:"The name that the token was enrolled under."`
	hubFlags
	jsonFlag
}

func (c *hubRevokeCommand) Run(e *commandEnv) error {
	return c.withHub(e, func(h *hub.Service) error {
		if err := ingest.RevokeEnrolmentToken(e.ctx, h.Store, c.Name, getOperator()); err != nil {
			return err
		}
		return printResult(e, c.jsonFlag, map[string]string{"name": c.Name}, "The token of "+c.Name+" is revoked. Its sidecars go on by themselves.")
	})
}

type hubRosterCommand struct {
	Signed bool `env:"-" help:"Print it as a note signed by the hub, to keep elsewhere for 'hub verify --roster'."`
	hubFlags
	jsonFlag
}

func (c *hubRosterCommand) Run(e *commandEnv) error {
	return c.withHub(e, func(h *hub.Service) error {
		if c.Signed {
			signed, err := h.Fleet.SignLedgerList(e.ctx)
			return e.printSignedNote(c.jsonFlag, "roster", signed, err)
		}
		roster, err := h.Fleet.ListLedgers(e.ctx)
		if err != nil {
			return err
		}
		roster = slices.DeleteFunc(roster, func(l hub.Ledger) bool { return l.ID == 0 })
		heading := []string{"LEDGER", "HOST", "STATE", "RECORDS", "BEHIND", "LAST HEARD", "PROBLEM"}
		return printList(e, c.jsonFlag, roster, "No sidecar has joined.", heading, func(l hub.Ledger) []string {
			state := string(l.State)
			if l.State == hub.LedgerLive && !l.IsOnline {
				state = "silent"
			}
			return []string{l.Label, l.Host, state, fmt.Sprint(l.Size), fmt.Sprint(l.ReplicationLag), terminal.FormatTime(l.LastSeen), l.ErrorText}
		})
	})
}

type ledgerArg struct {
	Ledger string `arg:"" help:"The ledger, as the roster names it, or its host."`
}

type hubRetireCommand struct {
	ledgerArg
	Note string `placeholder:"TEXT" help:"A note for the record."`
	hubFlags
	jsonFlag
}

func (c *hubRetireCommand) Run(e *commandEnv) error {
	return c.withLedger(e, c.Ledger, func(h *hub.Service, l hub.Ledger) error {
		left, err := h.Fleet.RetireLedger(e.ctx, l, getOperator(), c.Note)
		if err != nil {
			return err
		}
		return printResult(e, c.jsonFlag, struct {
			Ledger     string `json:"ledger"`
			Unfinished int    `json:"unfinished"`
		}{l.Label, left}, fmt.Sprintf("%s is retired. Its records stay, with %s unfinished.", l.Label, formatCount(left, "message")))
	})
}

type hubLoginCommand struct {
	Name string `arg:"" help:"Who the link is for."`
	userFlags
	hubFlags
	jsonFlag
}

func (c *hubLoginCommand) Run(e *commandEnv) error {
	in := c.buildInvitation(c.Name)
	if err := egress.ValidateName(in.Name); err != nil {
		return usageError{err}
	}
	return c.withHub(e, func(h *hub.Service) error {
		console, err := hub.LoadConsoleURL(e.ctx, h.Store)
		if err != nil {
			return err
		}
		secret, person, err := hub.NewUserService(h.Store).InviteUser(e.ctx, in)
		if err != nil {
			return err
		}
		printLoginLinkNotice(e, person)
		invited := control.InviteResponse{Principal: person, URL: console + "/login#" + secret}
		return printResult(e, c.jsonFlag, invited, invited.URL)
	})
}
