package cli

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/render"
	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/runs"
)

type runsCommand struct {
	ID    string `arg:"" optional:"" help:"A run's id, or enough of its start, to show that run whole."`
	Agent string `placeholder:"NAME" help:"Only this agent's runs."`
	Limit int    `default:"20" help:"Most runs to list; 0 for all."`
	dataFlags
	jsonFlag
}

func (c *runsCommand) Run(e *commandEnv) error {
	reviews, err := admin.ListRuns.Call(e.ctx, c.newClient(), runs.Query{ID: c.ID, Agent: c.Agent, Limit: c.Limit})
	if err != nil {
		return err
	}
	if c.ID != "" && !c.JSON {
		return printRun(e.stdout, reviews[0])
	}
	columns := []string{"ID", "STARTED", "AGENT", "ISOLATION", "END", "MODEL CALLS", "EFFECTS", "FLAGS"}
	return printList(e, c.jsonFlag, reviews, "No runs. `outseal run -- COMMAND` records one.", columns, func(r *runs.RunReport) []string {
		return []string{r.ID.String(), terminal.FormatTime(r.StartedAt), r.Agent, formatReportedValue(string(r.Isolation)), describeRunTermination(r), strconv.Itoa(r.ModelCallCount), strconv.Itoa(len(r.Effects)), joinStrings(r.Anomalies)}
	})
}

func describeRunTermination(r *runs.RunReport) string {
	if r.Outcome != nil && r.Outcome.Reason != "" {
		return terminal.Truncate(r.Outcome.Reason, 40)
	}
	return string(r.State)
}

func printRun(out io.Writer, r *runs.RunReport) error {
	w := bufio.NewWriter(out)
	var facts []render.Fact
	add := func(label, value string) {
		facts = append(facts, render.Fact{Label: label, Value: formatReportedValue(value)})
	}
	add("Run", r.ID.String())
	add("Agent", r.Agent)
	add("Isolation", string(r.Isolation))
	add("Started", terminal.FormatTime(r.StartedAt)+" by "+r.Actor)
	if r.State == runs.Running {
		add("End", "still running")
	} else {
		add("End", terminal.FormatTime(r.EndedAt)+", "+describeRunTermination(r))
	}
	in := r.Inputs
	if in == nil {
		in = new(runs.Inputs)
	}
	add("Command", strings.Join(in.Command, " "))
	add("Directory", in.Directory)
	for _, name := range slices.Sorted(maps.Keys(in.FileDigests)) {
		add("File", name+", sha256 "+in.FileDigests[name].String())
	}
	for _, name := range slices.Sorted(maps.Keys(in.Versions)) {
		add("Version", name+" "+in.Versions[name])
	}
	add("Variables", terminal.Truncate(strings.Join(in.EnvironmentVariableNames, " "), 300))
	add("Saw", formatCount(r.ModelCallCount, "model call")+", "+formatCount(r.InboundCount, "inbound mail"))
	if len(r.Anomalies) > 0 {
		add("Flags", joinStrings(r.Anomalies))
	}
	printFactTable(w, "", facts)

	printHeading(w, "%s", formatCount(len(r.Effects), "effect"))
	table := terminal.NewTable(w)
	for _, d := range r.Effects {
		intent := "intent reported"
		if d.IntentID == uuid.Nil() {
			intent = "NO INTENT reported"
		}
		table.AddRow("", d.Kind, d.ID, string(d.Source), d.State, terminal.Truncate(d.Target, 60), intent)
	}
	_ = table.Flush() // w stores its first write error.
	printAgentEvents(w, r.AgentEvents)
	for _, s := range r.AgentEvents {
		if slices.Contains(r.UnmetIntents, s.ID) {
			fmt.Fprint(w, "\nIntent with NO EFFECT\n", terminal.EscapeBlock(quotePrefix, formatReportedValue(s.Text)))
		}
	}
	return w.Flush()
}
