package cli

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/outseal/outseal/cmd/internal/render"
	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/correlation"
	"github.com/outseal/outseal/egress/provenance"
	"github.com/outseal/outseal/egress/runs"
)

type whyCommand[T targetFlags] struct {
	ID      string `arg:"" help:"The message's id, enough of its start, or its Message-ID."`
	Context bool   `env:"-" help:"Print the model's whole context, not only its start, end and highlights."`
	Target  T      `embed:""`
	jsonFlag
}

func (c *whyCommand[T]) Run(e *commandEnv) error {
	return c.Target.withService(e, func(service admin.Executor) error {
		report, err := admin.BuildProvenanceReport.Call(e.ctx, service, provenance.Query{ID: c.ID, WholeContext: c.Context})
		if err != nil {
			return err
		}
		if c.JSON {
			return terminal.WriteJSON(e.stdout, report)
		}
		w := bufio.NewWriter(e.stdout)
		printFactTable(w, "", render.ListMessageFacts(&report, terminal.FormatTime))
		printCorrelation(w, &report)
		printModelContext(w, report.Context)
		printInboundMails(w, report.Inbound)
		printAgentEvents(w, report.AgentEvents)
		return w.Flush()
	})
}

func printCorrelation(w io.Writer, report *provenance.Report) {
	l := &report.Correlation
	printHeading(w, "Cause: %s", render.DescribeCorrelation(report))
	if l.ReportedToolCallID != "" {
		printIndented(w, "The agent names tool call %s (reported)", l.ReportedToolCallID)
	}
	for _, note := range l.Notes {
		printIndented(w, "Note: %s", note)
	}
	printCauses(w, "", l.Candidates)
	if l.Cause != nil {
		printModelOutput(w, l.Cause)
	}
	printCauses(w, "Fits less well: ", l.LowerRankedCauses)
	if l.Cause != nil {
		printHeading(w, "Model turn, %s", terminal.FormatTime(l.Cause.Call.RequestTime))
		printFactTable(w, "  ", render.ListCallFacts(&l.Cause.Call))
	}
}

func printCauses(w io.Writer, label string, causes []correlation.Cause) {
	for _, c := range causes {
		printIndented(w, "%s%s, in model call %s at %s", label, render.FormatOutputName(c), c.Call.ID, terminal.FormatTime(c.Call.RequestTime))
		if label == "" {
			fmt.Fprint(w, terminal.EscapeBlock("  "+quotePrefix, terminal.Truncate(render.GetOutputText(c), 200)))
		}
	}
}

func printModelOutput(w io.Writer, c *correlation.Cause) {
	if c.ToolCall != nil {
		printToolCall(w, *c.ToolCall)
	}
	if text := c.Call.Reply.Text; text != "" {
		fmt.Fprint(w, "  The model's text\n", terminal.EscapeBlock("  "+quotePrefix, text))
	}
	if text := c.Call.Reply.Reasoning; text != "" {
		fmt.Fprint(w, "  The model's reasoning\n", terminal.EscapeBlock("  "+quotePrefix, text))
	}
	if c.Result != nil && c.Result.Text != "" {
		fmt.Fprint(w, "  Result, as the model was told\n", terminal.EscapeBlock("  "+quotePrefix, c.Result.Text))
	} else if c.ToolCall != nil {
		printIndented(w, "Result: %s", render.NotReportedText)
	}
}

func printToolCall(w io.Writer, t calls.ToolCall) {
	printIndented(w, "%s", render.FormatOutputName(correlation.Cause{ToolCall: &t}))
	fmt.Fprint(w, terminal.EscapeBlock("  "+quotePrefix, render.FormatArguments(t)))
}

func printModelContext(w io.Writer, c *provenance.Context) {
	if c == nil {
		return
	}
	printHeading(w, "What the model was given")
	for _, gap := range c.Warnings {
		printIndented(w, "Note: %s", gap)
	}
	for _, p := range c.Entries {
		printIndented(w, "%s", render.FormatContextEntryTitle(p))
		fmt.Fprint(w, terminal.EscapeBlock("  "+quotePrefix, p.Text))
		printHighlights(w, p.Highlights)
	}
	if c.OmittedCount > 0 {
		printIndented(w, "(%s left out; --context prints all)", formatCount(c.OmittedCount, "passage"))
	}
}

func printHighlights(w io.Writer, highlights []provenance.Highlight) {
	for _, h := range highlights {
		printIndented(w, "%s", strings.TrimSuffix("!! "+strings.ToUpper(render.DescribeHighlight(h))+" ["+h.Location+"]", " []"))
		fmt.Fprint(w, terminal.EscapeBlock("  !!| ", h.Text))
	}
}

func printInboundMails(w io.Writer, mails []provenance.InboundMail) {
	if len(mails) == 0 {
		printHeading(w, "Inbound mail: %s", render.NotReportedText)
	}
	for _, m := range mails {
		printHeading(w, "Inbound mail: %s: %s", m.MatchMethod, render.DescribeInboundMatch(m))
		printFactTable(w, "  ", render.ListInboundFacts(m, terminal.FormatTime))
		fmt.Fprint(w, terminal.EscapeBlock("  "+quotePrefix, m.Text))
		printHighlights(w, m.Highlights)
	}
}

func printAgentEvents(w io.Writer, statements []runs.AgentEvent) {
	if len(statements) == 0 {
		printHeading(w, "The agent's own account: %s", render.NotReportedText)
	}
	for _, s := range statements {
		printHeading(w, "Reported by the agent: %s, received %s", s.Kind, terminal.FormatTime(s.ReceivedAt))
		printFactTable(w, "  ", render.ListAgentEventFacts(s))
	}
}
