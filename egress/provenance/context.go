package provenance

import (
	"slices"
	"strings"
	"time"

	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/correlation"
	"github.com/outseal/outseal/egress/modelapi"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger"
)

const (
	// By default a context includes the last trailingEntryCount entries, each truncated to maxEntryRunes runes.
	trailingEntryCount, maxEntryRunes = 8, 400
	// maxPreviousCalls limits the earlier calls read for context that the provider stores.
	maxPreviousCalls = 200
)

// Context is the input of a model call.
type Context struct {
	// Entries excludes OmittedCount entries. An entry with a highlight is never omitted.
	Entries      []ContextEntry `json:"passages"`
	OmittedCount int            `json:"omitted,omitempty"`
	// Warnings describes the parts of the context that are unavailable.
	Warnings []string `json:"gaps,omitempty"`
}

// ContextEntry is one turn, tool call or tool result.
type ContextEntry struct {
	Role modelapi.Role `json:"role"`
	// ToolName is the tool's name in a tool call or result.
	ToolName   string      `json:"tool,omitempty"`
	ToolCallID string      `json:"tool_call_id,omitempty"`
	Text       string      `json:"text"`
	Highlights []Highlight `json:"highlights,omitempty"`
}

// readContext also returns every text that the model did not generate.
func readContext(r *ledger.Reader, call *calls.Call, includeAll bool) (c *Context, inputTexts []string) {
	c = &Context{Entries: []ContextEntry{}}
	passages := c.loadEntries(r, call)
	firstUser := slices.IndexFunc(passages, func(p modelapi.ContextEntry) bool { return p.Role == modelapi.RoleUser })
	for i, p := range passages {
		passage := ContextEntry{Role: p.Role, ToolName: p.SourceCall.Name, ToolCallID: p.SourceCall.ID, Text: p.Text}
		if t := p.ToolCall; t != nil {
			passage.ToolName, passage.ToolCallID, passage.Text = t.Name, t.ID, string(t.Arguments)
		}
		passage.Text = view.UnescapeJSON(passage.Text)
		if p.Role != modelapi.RoleAssistant {
			for _, value := range calls.ExtractStrings([]byte(p.Text)) {
				// Instructions are expected in the system prompt, so it has no highlights.
				inputTexts = append(inputTexts, value.Text)
				if p.Role != modelapi.RoleSystem {
					passage.Highlights = appendHighlights(passage.Highlights, value.Text)
				}
			}
		}
		switch {
		case includeAll:
		case i > firstUser && i < len(passages)-trailingEntryCount && len(passage.Highlights) == 0:
			c.OmittedCount++
			continue
		default:
			passage.Text = truncateText(passage.Text, maxEntryRunes)
		}
		c.Entries = append(c.Entries, passage)
	}
	return c, inputTexts
}

func (c *Context) addWarning(text string) {
	if !slices.Contains(c.Warnings, text) {
		c.Warnings = append(c.Warnings, text)
	}
}

// loadEntries follows previous_response_id back through the captured calls.
func (c *Context) loadEntries(r *ledger.Reader, call *calls.Call) (passages []modelapi.ContextEntry) {
	for range maxPreviousCalls {
		pieces, err := calls.LoadContext(r, call)
		switch {
		case err != nil:
			c.addWarning(err.Error())
		case call.IsTrimmed:
			c.addWarning("capture was past its quota, so only the context's digest was kept")
		case slices.ContainsFunc(pieces, func(p calls.Segment) bool { return p.IsMissing }):
			c.addWarning("some earlier turns were erased or have expired")
		}
		passages = append(modelapi.Format(call.Format).ParseContextEntries(pieces), passages...)
		earlier, found := findPreviousCall(r, call)
		for _, field := range call.ProviderContextFields {
			if !found || field != "previous_response_id" {
				c.addWarning("the provider supplied more, through " + field)
			}
		}
		if !found {
			break
		}
		call, passages = &earlier, append(convertReplyToEntries(&earlier.Reply), passages...)
	}
	modelapi.PairToolResults(passages)
	return passages
}

func findPreviousCall(r *ledger.Reader, call *calls.Call) (calls.Call, bool) {
	for id := range calls.ListIDsBetween(r, calls.IndexByReply.ComputeKey(r, call.Agent, call.PreviousResponseID), time.Time{}, call.RequestTime) {
		if id != call.ID {
			earlier, err := calls.LoadCall(r, id)
			return earlier, err == nil
		}
	}
	return calls.Call{}, false
}

func convertReplyToEntries(reply *calls.Reply) (passages []modelapi.ContextEntry) {
	if reply.Text != "" {
		passages = append(passages, modelapi.ContextEntry{Role: modelapi.RoleAssistant, Text: reply.Text})
	}
	for i := range reply.ToolCalls {
		passages = append(passages, modelapi.ContextEntry{Role: modelapi.RoleAssistant, ToolCall: &reply.ToolCalls[i]})
	}
	return passages
}

// newResultFinder returns a function that finds a tool call's result. Some hosts reuse IDs, so the arguments must also match
// if the context repeats them.
func newResultFinder(r *ledger.Reader) func(*calls.Call, calls.ToolCall) *correlation.ToolResult {
	const maxLookups, resultWindow = 100, 24 * time.Hour
	return func(call *calls.Call, t calls.ToolCall) *correlation.ToolResult {
		ids := slices.Collect(calls.ListIDsBetween(r, calls.IndexByToolResult.ComputeKey(r, call.Agent, t.Key()), call.ResponseTime, call.ResponseTime.Add(resultWindow)))
		for _, id := range slices.Backward(ids[max(0, len(ids)-maxLookups):]) {
			later, err := calls.LoadCall(r, id)
			if err != nil || later.RequestTime.Before(call.ResponseTime) {
				continue
			}
			if later.IsTrimmed && t.ID != "" {
				return &correlation.ToolResult{CallID: id, Time: later.RequestTime}
			}
			newPieces, _ := calls.LoadNewSegments(r, &later) // Unreadable segments contain no result.
			for _, p := range modelapi.Format(later.Format).ParseContextEntries(newPieces) {
				if p.Role == modelapi.RoleTool && p.SourceCall.Key() == t.Key() && (len(p.SourceCall.Arguments) == 0 || p.SourceCall.HashArguments() == t.HashArguments()) {
					return &correlation.ToolResult{CallID: id, Time: later.RequestTime, Text: truncateText(p.Text, maxEntryRunes)}
				}
			}
		}
		return nil
	}
}

func truncateText(text string, n int) string {
	text = strings.TrimSpace(text)
	for i := range text {
		n--
		if n < 0 {
			return text[:i] + "…"
		}
	}
	return text
}
