package cli

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/policy"
	"github.com/outseal/outseal/policy/cases"
	"github.com/outseal/outseal/policy/strictyaml"
)

type policyCommands struct {
	Test     policyTestCommand     `cmd:"" help:"Run a table of cases against a policy."`
	Replay   policyReplayCommand   `cmd:"" help:"Show which past decisions a draft policy would change."`
	Observed policyObservedCommand `cmd:"" help:"Show what rules in observe mode would have held or denied."`
}

// loadPolicy returns the built-in policy if path is empty.
func (e *commandEnv) loadPolicy(path string) (*policy.Policy, error) {
	if path == "" {
		return policy.Default(), nil
	}
	source, err := e.readInput(path, strictyaml.MaxFileBytes)
	if err != nil {
		return nil, err
	}
	return policy.Parse(path, source)
}

type policyTestCommand struct {
	Cases  string `arg:"" help:"The YAML file of cases."`
	Policy string `placeholder:"FILE" help:"Policy file. Without one the built-in rules apply."`
	jsonFlag
}

func (c *policyTestCommand) Run(e *commandEnv) error {
	p, err := e.loadPolicy(c.Policy)
	if err != nil {
		return err
	}
	source, err := e.readInput(c.Cases, strictyaml.MaxFileBytes)
	if err != nil {
		return err
	}
	table, err := cases.Parse(c.Cases, source)
	if err != nil {
		return err
	}
	failed := 0
	for _, one := range table {
		result, err := c.runCase(e, p, one)
		if err != nil {
			return fmt.Errorf("case %q: %w", one.Name, err)
		}
		text := "ok    " + terminal.EscapeLine(result.Name)
		if !result.Passed {
			failed++
			text = fmt.Sprintf("FAIL  %s\n        got   %s\n        want  %s", terminal.EscapeLine(result.Name), result.Actual, result.Expected)
		}
		if err := printResult(e, c.jsonFlag, result, text); err != nil {
			return err
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %s failed", failed, formatCount(len(table), "case"))
	}
	return nil
}

func (c *policyTestCommand) runCase(e *commandEnv, p *policy.Policy, one cases.Case) (result cases.Result, err error) {
	var eml []byte
	if path := one.File; path != "" {
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(c.Cases), path)
		}
		if eml, err = e.readInput(path, egress.MaxMessageBytes); err != nil {
			return result, err
		}
	}
	return one.Run(p, eml)
}

type historyFlags struct {
	Since timeFlag `placeholder:"TIME" help:"Only mail from this time on: 90m, 7d, 2026-03-01 or RFC 3339."`
	dataFlags
	jsonFlag
}

type policyReplayCommand struct {
	Draft string `arg:"" help:"The draft policy file."`
	historyFlags
}

func (c *policyReplayCommand) Run(e *commandEnv) error {
	draft, err := e.loadPolicy(c.Draft)
	if err != nil {
		return err
	}
	return c.printChanges(e, admin.ReplayPolicy, admin.ReplayRequest{Name: c.Draft, Source: draft.Source(), Since: c.Since.Time})
}

type policyObservedCommand struct{ historyFlags }

func (c *policyObservedCommand) Run(e *commandEnv) error {
	return c.printChanges(e, admin.ListObservedChanges, c.Since.Time)
}

func (f *historyFlags) printChanges[In any](e *commandEnv, op *admin.Operation[In, admin.VerdictChange, admin.ReplayCounts], input In) error {
	table, byRule, started := terminal.NewTable(e.stdout), map[string]int{}, false
	counts, err := op.Stream(e.ctx, f.newClient(), input, func(change admin.VerdictChange) error {
		if f.JSON {
			return terminal.WriteJSON(e.stdout, change)
		}
		if !started {
			table.AddRow("ID", "RECEIVED", "WAS", "WOULD", "RULES", "SUBJECT")
			started = true
		}
		table.AddRow(change.ID.String(), terminal.FormatTime(change.Received), string(change.OriginalAction), string(change.NewAction),
			joinStrings(change.NewRules), terminal.Truncate(change.Subject, 60))
		for _, rule := range change.NewRules {
			byRule[rule]++
		}
		return nil
	})
	if err != nil || f.JSON {
		return err
	}
	if err := table.Flush(); err != nil {
		return err
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%d of %s would have gone otherwise.", counts.ChangedCount, formatCount(counts.EvaluatedCount, "message"))
	for _, rule := range slices.Sorted(maps.Keys(byRule)) {
		fmt.Fprintf(&text, "\n  %s: %d", rule, byRule[rule])
	}
	if counts.SkippedCount > 0 {
		fmt.Fprintf(&text, "\n%d more could not be judged again: they were erased, or kept only as a masked copy.", counts.SkippedCount)
	}
	return printResult(e, f.jsonFlag, counts, text.String())
}
