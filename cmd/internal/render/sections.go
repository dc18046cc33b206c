package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress/correlation"
	"github.com/outseal/outseal/egress/provenance"
	"github.com/outseal/outseal/egress/view"
)

const maxCandidateRunes = 1000

// ProvenanceView is the report of `outseal why`, formatted for display.
type ProvenanceView struct {
	view.Summary
	Facts []Fact `json:"Facts"`
	// Sections trace back from the message to the agent's inputs.
	Sections []Section `json:"Chapters"`
	// IsTruncated is set if part of the model's context is omitted.
	IsTruncated bool `json:"Shortened"`
}

// HasHighlights reports whether any quote has a highlight.
func (v ProvenanceView) HasHighlights() bool {
	return slices.ContainsFunc(v.Sections, func(c Section) bool {
		return slices.ContainsFunc(c.Quotes, func(q Quote) bool { return len(q.Highlights) > 0 })
	})
}

// Section is one step of the provenance chain.
type Section struct {
	Title string `json:"Title"`
	// MatchMethod describes how the step was correlated, and so its confidence.
	MatchMethod string   `json:"Basis"`
	Notes       []string `json:"Notes"`
	Facts       []Fact   `json:"Facts"`
	Quotes      []Quote  `json:"Quotes"`
}

// Quote is a model's input or output text.
type Quote struct {
	Title string `json:"Title"`
	Text  string `json:"Text"`
	// Highlights are the hidden or instruction-like spans of Text, each with its kind.
	Highlights []Fact `json:"Highlights"`
}

// BuildProvenanceView formats report as sections. wholeContext is the value from the query that produced report.
func BuildProvenanceView(report *provenance.Report, wholeContext bool) ProvenanceView {
	rendered := ProvenanceView{Summary: report.Summary, Facts: ListMessageFacts(report, formatUTC), Sections: []Section{buildCauseSection(report)}}
	if cause := report.Correlation.Cause; cause != nil {
		turn := append([]Fact{{"Asked", formatUTC(cause.Call.RequestTime)}}, ListCallFacts(&cause.Call)...)
		rendered.Sections = append(rendered.Sections, Section{Title: "Model turn", Facts: turn})
	}
	if report.Context != nil {
		rendered.Sections, rendered.IsTruncated = append(rendered.Sections, buildContextSection(report.Context)), !wholeContext
	}
	for _, m := range report.Inbound {
		rendered.Sections = append(rendered.Sections, Section{
			Title: "Inbound mail", MatchMethod: string(m.MatchMethod) + ": " + DescribeInboundMatch(m), Facts: ListInboundFacts(m, formatUTC),
			Quotes: []Quote{newQuote("", m.Text, m.Highlights)},
		})
	}
	if len(report.Inbound) == 0 {
		rendered.Sections = append(rendered.Sections, Section{Title: "Inbound mail", MatchMethod: NotReportedText})
	}
	for _, statement := range report.AgentEvents {
		rendered.Sections = append(rendered.Sections, Section{
			Title: "The agent's own account", MatchMethod: fmt.Sprintf("reported: %s, received %s", statement.Kind, formatUTC(statement.ReceivedAt)),
			Facts: ListAgentEventFacts(statement),
		})
	}
	if len(report.AgentEvents) == 0 {
		rendered.Sections = append(rendered.Sections, Section{Title: "The agent's own account", MatchMethod: NotReportedText})
	}
	return rendered
}

func formatUTC(t time.Time) string { return t.UTC().Format("Jan 2 2006, 15:04:05 UTC") }

func newQuote(title, text string, highlights []provenance.Highlight) Quote {
	q := Quote{Title: title, Text: text}
	for _, h := range highlights {
		q.Highlights = append(q.Highlights, Fact{Label: strings.TrimSuffix(DescribeHighlight(h)+" ("+h.Location+")", " ()"), Value: h.Text})
	}
	return q
}

func buildCauseSection(report *provenance.Report) Section {
	l := &report.Correlation
	c := Section{Title: "Cause", MatchMethod: DescribeCorrelation(report), Notes: l.Notes}
	if l.ReportedToolCallID != "" {
		c.Notes = append(c.Notes, "the agent names tool call "+l.ReportedToolCallID)
	}
	describeCause := func(cause correlation.Cause) string {
		return fmt.Sprintf("%s, in model call %s at %s", FormatOutputName(cause), cause.Call.ID, formatUTC(cause.Call.RequestTime))
	}
	for _, candidate := range l.Candidates {
		c.Quotes = append(c.Quotes, newQuote(describeCause(candidate), terminal.Truncate(strings.TrimSpace(GetOutputText(candidate)), maxCandidateRunes), nil))
	}
	if l.Cause != nil {
		c.Quotes = append(c.Quotes, buildOutputQuotes(l.Cause)...)
	}
	for _, other := range l.LowerRankedCauses {
		c.Facts = append(c.Facts, Fact{Label: "Fits less well", Value: describeCause(other)})
	}
	return c
}

func buildOutputQuotes(c *correlation.Cause) (quotes []Quote) {
	add := func(title, text string) {
		if text != "" {
			quotes = append(quotes, Quote{Title: title, Text: text})
		}
	}
	var result string
	if c.Result != nil {
		result = c.Result.Text
	}
	if t := c.ToolCall; t != nil {
		add(FormatOutputName(*c), FormatArguments(*t))
		result = cmp.Or(result, NotReportedText)
	}
	add("The model's text", c.Call.Reply.Text)
	add("The model's reasoning", c.Call.Reply.Reasoning)
	add("Result, as the model was told", result)
	return quotes
}

func buildContextSection(c *provenance.Context) Section {
	section := Section{Title: "What the model was given", Notes: c.Warnings}
	if c.OmittedCount > 0 {
		section.Notes = append(section.Notes, fmt.Sprintf("%d of its passages are left out, none with a highlight", c.OmittedCount))
	}
	for _, p := range c.Entries {
		section.Quotes = append(section.Quotes, newQuote(FormatContextEntryTitle(p), p.Text, p.Highlights))
	}
	return section
}
