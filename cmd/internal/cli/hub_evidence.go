package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

const maxRosterBytes = 256 << 20

type hubLogCommand struct {
	Ledger string `placeholder:"NAME" help:"Only this ledger. The hub's own is called hub."`
	recordFilter
	hubFlags
	jsonFlag
}

func (c *hubLogCommand) Run(e *commandEnv) error {
	query, err := c.buildQuery(hub.ParseType)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(e.stdout)
	log := func(h *hub.Service, only *hub.Ledger) error {
		return errors.Join(h.ScanLog(e.ctx, only, query, func(entry hub.LogEntry) error { return printLogEntry(w, entry, c.jsonFlag) }), w.Flush())
	}
	if c.Ledger == "" {
		return c.withHub(e, func(h *hub.Service) error { return log(h, nil) })
	}
	return c.withLedger(e, c.Ledger, func(h *hub.Service, l hub.Ledger) error { return log(h, &l) })
}

func printLogEntry(w *bufio.Writer, entry hub.LogEntry, format jsonFlag) error {
	if format.JSON {
		return terminal.WriteJSON(w, entry)
	}
	fmt.Fprintf(w, "%s  %-16s", terminal.FormatTime(entry.ReceivedAt), entry.Ledger)
	err := printRecord(w, entry.Record, format)
	if entry.Note != "" && !strings.Contains(entry.Note, "\n") {
		fmt.Fprint(w, terminal.EscapeBlock(quotePrefix, entry.Note))
	}
	return err
}

type hubVerifyCommand struct {
	Roster []string `placeholder:"FILE" sep:"none" help:"An earlier 'hub roster --signed', all of which the database must still have."`
	Key    string   `placeholder:"KEY" env:"-" help:"The hub's key that you trust, or a file with it (default: the one in the database)."`
	hubFlags
	jsonFlag
}

func (c *hubVerifyCommand) Run(e *commandEnv) error {
	var rosters [][]byte
	for _, path := range c.Roster {
		signed, err := e.readInput(path, maxRosterBytes)
		if err != nil {
			return err
		}
		rosters = append(rosters, signed)
	}
	return c.withHub(e, func(h *hub.Service) error {
		r, err := h.Fleet.Verify(e.ctx, cmp.Or(strings.TrimSpace(readFileOrLiteral(c.Key)), h.Store.PublicKey), rosters...)
		if err != nil {
			return err
		}
		var lines []string
		if r.OK {
			lines = append(lines, fmt.Sprintf("ok: %s in %s and the hub's own, which agree with %s",
				formatCount(r.RecordCount, "record"), formatCount(r.LedgerCount-1, "ledger"), formatCount(r.CheckpointCount, "signed checkpoint")))
		} else {
			err = errReported
		}
		for _, problem := range r.Errors {
			lines = append(lines, "FAILED: "+problem)
		}
		for _, warning := range r.Warnings {
			lines = append(lines, "warning: "+warning)
		}
		return errors.Join(printResult(e, c.jsonFlag, r, strings.Join(lines, "\n")), err)
	})
}

type hubExportCommand struct {
	ledgerArg
	hubFlags
	jsonFlag
}

func (c *hubExportCommand) Run(e *commandEnv) error {
	return c.withLedger(e, c.Ledger, func(h *hub.Service, l hub.Ledger) error {
		w := bufio.NewWriterSize(e.stdout, 64<<10)
		return errors.Join(h.ScanLog(e.ctx, &l, admin.RecordQuery{}, func(entry hub.LogEntry) error {
			_, err := w.Write(append(entry.Record, '\n'))
			return err
		}), w.Flush())
	})
}

type hubCheckpointCommand struct {
	ledgerArg
	hubFlags
	jsonFlag
}

func (c *hubCheckpointCommand) Run(e *commandEnv) error {
	return c.withLedger(e, c.Ledger, func(h *hub.Service, l hub.Ledger) error {
		signed, _, err := h.Store.LoadLastCheckpoint(e.ctx, l.ID)
		return e.printSignedNote(c.jsonFlag, "checkpoint", signed, err)
	})
}

type hubKeyCommand struct {
	Ledger string `arg:"" optional:"" default:"hub" help:"A ledger, for its first key in place of the hub's."`
	hubFlags
	jsonFlag
}

func (c *hubKeyCommand) Run(e *commandEnv) error {
	return c.withLedger(e, c.Ledger, func(_ *hub.Service, l hub.Ledger) error {
		return printResult(e, c.jsonFlag, chain.Key{PublicKey: l.Key}, l.Key)
	})
}
