package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/audit"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/proof"
)

const maxCheckpointBytes = 1 << 20

type verifyCommand struct {
	Export      string   `placeholder:"FILE" xor:"source" help:"Check this output of 'outseal export' instead of a data directory."`
	Proof       string   `placeholder:"FILE" xor:"source" help:"Check this output of 'outseal prove', and tell what it proves."`
	FromArchive string   `placeholder:"PLACE" xor:"source" help:"Check the archive in this bucket or directory, and nothing else."`
	Key         string   `placeholder:"KEY" help:"The public key that you trust, or a file with it. Only a data directory can be checked without."`
	Checkpoint  []string `placeholder:"FILE" sep:"none" help:"A checkpoint kept elsewhere, which the records must agree with."`
	Anchor      []string `placeholder:"PLACE" help:"A directory or bucket with checkpoints, beside those that the server uses."`
	WitnessKey  []string `placeholder:"KEY" help:"The public key of a witness that must have cosigned."`
	ChainOnly   bool     `help:"Leave out content and message state, which take most of the time."`
	dataFlags
	jsonFlag
}

func (c *verifyCommand) Run(e *commandEnv) error {
	check, err := c.buildVerifyOptions(e)
	if err != nil {
		return err
	}
	if c.Proof != "" {
		return c.verifyProof(e, check)
	}
	progress, clearProgress := newProgressPrinter(e)
	report, err := c.verifyLedger(e, check, progress)
	clearProgress()
	if err != nil {
		return err
	}
	if !report.OK {
		return errors.Join(printResult(e, c.jsonFlag, report, "FAILED: "+report.FailureReason), errReported)
	}
	return printResult(e, c.jsonFlag, report, describeReport(report))
}

func (c *verifyCommand) buildVerifyOptions(e *commandEnv) (check audit.VerifyOptions, err error) {
	check = audit.VerifyOptions{TrustedKey: readFileOrLiteral(c.Key), ChainOnly: c.ChainOnly}
	switch {
	case c.Export != "" && (c.Key == "" || len(c.Checkpoint)+len(c.Anchor) == 0):
		return check, newUsageError("--export needs --checkpoint and --key: an unsigned hash chain can be forged")
	case c.Key == "" && c.Proof+c.FromArchive != "":
		return check, newUsageError("--key is needed: verification requires a trusted public key\nhint: `outseal key` prints it")
	case c.Proof != "" && (len(c.Checkpoint) > 0 || slices.ContainsFunc(e.parseContext.Path, isCommandLineAnchor)):
		return check, newUsageError("a proof has its own checkpoint, and cannot be compared with --checkpoint or --anchor")
	case c.Export+c.FromArchive != "" && len(c.WitnessKey) > 0 && len(c.Checkpoint) == 0:
		return check, newUsageError("--witness-key needs a --checkpoint that the witness cosigned; those in an anchor have no cosignatures")
	}
	if _, err := chain.NewKeyring(check.TrustedKey); c.Key != "" && err != nil {
		return check, fmt.Errorf("--key: %w, nor a file with one", err)
	}
	for _, key := range c.WitnessKey {
		if _, err := chain.NewWitnessVerifier(readFileOrLiteral(key)); err != nil {
			return check, newUsageError("--witness-key: %w", err)
		}
		check.WitnessKeys = append(check.WitnessKeys, readFileOrLiteral(key))
	}
	// The server may have another working directory.
	for _, storeURL := range c.Anchor {
		store, err := anchor.OpenStore(storeURL, 0)
		if err != nil {
			return check, newUsageError("--anchor: %w", err)
		}
		check.Stores = append(check.Stores, store.Name())
	}
	for _, path := range c.Checkpoint {
		signed, err := e.readInput(path, maxCheckpointBytes)
		if err != nil {
			return check, err
		}
		check.Checkpoints = append(check.Checkpoints, signed)
	}
	return check, nil
}

// isCommandLineAnchor reports whether p is an --anchor from the command line, not from a variable or the config file.
func isCommandLineAnchor(p *kong.Path) bool {
	return p.Flag != nil && p.Flag.Name == "anchor" && !p.Resolved
}

func readFileOrLiteral(text string) string {
	if saved, err := os.ReadFile(text); err == nil {
		return strings.TrimPrefix(string(saved), "\uFEFF")
	}
	return text
}

func (c *verifyCommand) verifyLedger(e *commandEnv, check audit.VerifyOptions, progress func(audit.Progress) error) (audit.Report, error) {
	switch {
	case c.FromArchive != "":
		return audit.VerifyArchive(e.ctx, c.FromArchive, check, progress)
	case c.Export != "":
		export, err := e.openInput(c.Export)
		if err != nil {
			return audit.Report{}, err
		}
		defer export.Close()
		return audit.VerifyExport(e.ctx, export, check, progress)
	}
	_, configured, err := c.config.BuildAnchors()
	if err != nil {
		return audit.Report{}, err
	}
	check.Stores = append(check.Stores, configured.Stores...)
	return admin.AuditLedger.Stream(e.ctx, c.newClient(), check, progress)
}

// newProgressPrinter returns functions that update and clear a progress line on a terminal.
func newProgressPrinter(e *commandEnv) (progress func(audit.Progress) error, clearProgress func()) {
	const clearLine = "\r\x1b[K"
	if !isTerminal(e.stderr) {
		return func(audit.Progress) error { return nil }, func() {}
	}
	return func(p audit.Progress) error {
		_, err := fmt.Fprintf(e.stderr, "%schecking %s: %d of %d", clearLine, p.Stage, p.Done, max(p.Done, p.Total))
		return err
	}, func() { fmt.Fprint(e.stderr, clearLine) }
}

func describeReport(r audit.Report) string {
	lines := []string{fmt.Sprintf("ok: %s linked, %d confirmed by a signed checkpoint", formatCount(r.RecordCount, "record"), r.CheckpointedCount)}
	if r.AnchorCount > 0 {
		lines = append(lines, fmt.Sprintf("anchors: agrees with %s; %s not yet anchored", formatCount(r.AnchorCount, "checkpoint"), formatCount(r.UnanchoredCount, "record")))
	} else {
		lines = append(lines, fmt.Sprintf("anchors: none, so %s not yet anchored, and a rewrite with the ledger's key would not show", formatCount(r.UnanchoredCount, "record")))
	}
	if r.VerifiedBlobCount+r.ErasedBlobCount > 0 {
		lines = append(lines, fmt.Sprintf("content: %s as recorded, %d erased on record", formatCount(r.VerifiedBlobCount, "piece"), r.ErasedBlobCount))
	}
	for _, warning := range r.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	return strings.Join(lines, "\n")
}

func (c *verifyCommand) verifyProof(e *commandEnv, check audit.VerifyOptions) error {
	file, err := e.readInput(c.Proof, proof.MaxBytes)
	if err != nil {
		return err
	}
	var checked *proof.VerifiedProof
	p, err := proof.Parse(file)
	if err == nil {
		checked, err = p.Verify(check.TrustedKey, check.WitnessKeys...)
	}
	if err != nil {
		return errors.Join(printResult(e, c.jsonFlag, audit.Report{FailureReason: err.Error()}, "FAILED: "+err.Error()), errReported)
	}
	report := checked.BuildTimeline()
	return printResult(e, c.jsonFlag, struct {
		OK bool `json:"ok"`
		*proof.VerifiedProof
		proof.Timeline
	}{true, checked, report}, formatProof(checked, report))
}

func formatProof(c *proof.VerifiedProof, report proof.Timeline) string {
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(terminal.EscapeLine(fmt.Sprintf(format, args...)) + "\n")
	}
	line("ok: message %s is in the ledger %s", c.Message, c.Checkpoint.Origin)
	if len(report.To) > 0 {
		line("From:    %s", report.From)
		line("To:      %s", strings.Join(report.To, ", "))
	}
	if report.Subject != "" {
		line("Subject: %s", report.Subject)
	}
	line("")
	for _, step := range report.Entries {
		line("%s  %s", step.Time.UTC().Format("2006-01-02 15:04:05 MST"), step.Text)
	}
	line("")
	line("The key signed for %s. Times are by the ledger's own clock, and only the whole ledger shows that no step is left out.", formatCount(c.Checkpoint.Size, "record"))
	for _, cosignature := range c.Cosignatures {
		line("The witness %s had seen them by %s.", cosignature.Witness, cosignature.Time.Format("2006-01-02 15:04:05 MST"))
	}
	if len(c.Cosignatures) == 0 {
		line("No witness was checked; --witness-key requires one.")
	}
	return text.String()
}
