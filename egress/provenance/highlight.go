package provenance

import (
	"regexp"
	"slices"
	"strings"

	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy/detect"
)

const maxHighlights, maxHTMLComments, maxHighlightRunes = 20, 1000, 1000

var htmlCommentPattern = regexp.MustCompile(`(?s)<!--(.*?)(?:-->|$)`)

// Highlight is hidden or instruction-like text in a model's input.
type Highlight struct {
	// IsHidden is set for text that a mail client does not display.
	IsHidden bool `json:"hidden,omitempty"`
	// IsInstruction is set for text that resembles an instruction to a model.
	IsInstruction bool   `json:"instruction,omitempty"`
	Location      string `json:"place,omitempty"`
	Text          string `json:"text"`
}

// appendHighlights scans a model input text, as HTML if it contains a comment or closing tag.
func appendHighlights(list []Highlight, text string) []Highlight {
	parts := mime.MessageParts{Text: []string{text}}
	if strings.Contains(text, "<!--") || strings.Contains(text, "</") {
		parts = mime.MessageParts{HTML: []string{text}}
	}
	m, err := mime.Compose(parts)
	if err != nil {
		m = &mime.Message{Texts: []mime.Text{{Content: text}}}
	}
	for i := range m.Texts {
		m.Texts[i].Location = ""
	}
	return appendMessageHighlights(list, m)
}

func appendMessageHighlights(list []Highlight, m *mime.Message) []Highlight {
	add := func(h Highlight) {
		h.Text = truncateText(h.Text, maxHighlightRunes)
		if h.Text != "" && (h.IsInstruction || len(list) < maxHighlights) && len(list) < 2*maxHighlights && !slices.ContainsFunc(list, func(other Highlight) bool { return other.Text == h.Text }) {
			list = append(list, h)
		}
	}
	for _, t := range m.Texts {
		// Each HTML comment is scanned separately. Other markup is reported only if it contains an instruction.
		if t.Hidden && !t.Disguised {
			for _, comment := range htmlCommentPattern.FindAllStringSubmatch(t.Content, maxHTMLComments) {
				if hasInstruction := len(detect.FindInstructions(comment[1])) > 0; len(comment[1]) <= maxHighlightRunes && (hasInstruction || isProse(comment[1])) {
					add(Highlight{IsHidden: true, IsInstruction: hasInstruction, Location: "HTML comment", Text: comment[1]})
				}
			}
		}
		findings := detect.FindInstructions(t.Content)
		if t.Disguised {
			add(Highlight{IsHidden: true, IsInstruction: len(findings) > 0, Location: t.Location, Text: t.Content})
		}
		for _, f := range findings {
			if !slices.ContainsFunc(list, func(h Highlight) bool { return strings.Contains(h.Text, t.Content[f.Start:f.End]) }) {
				add(Highlight{IsHidden: t.Hidden, IsInstruction: true, Location: t.Location, Text: extractFindingLine(t.Content, f)})
			}
		}
	}
	// Instructions sort first, so that many hidden texts cannot displace one.
	slices.SortStableFunc(list, func(a, b Highlight) int { return getHighlightPriority(b) - getHighlightPriority(a) })
	return list[:min(len(list), maxHighlights)]
}

func getHighlightPriority(h Highlight) int {
	if h.IsInstruction {
		return 1
	}
	return 0
}

// extractFindingLine returns the line that contains f, starting at most maxPrefixBytes before it.
func extractFindingLine(text string, f detect.Finding) string {
	const maxPrefixBytes = 200
	start := max(strings.LastIndexByte(text[:f.Start], '\n')+1, f.Start-maxPrefixBytes)
	rest, _, _ := strings.Cut(text[f.End:], "\n")
	return strings.ToValidUTF8(text[start:f.End]+rest[:min(len(rest), maxHighlightRunes)], "")
}

// isProse reports whether text is a sentence instead of styles, links or labels.
func isProse(text string) bool {
	const minWords = 4
	words := 0
	for field := range strings.FieldsSeq(text) {
		if strings.ContainsAny(field, "{}<>=/:;#") {
			words = 0
			continue
		}
		words++
		if words == minWords {
			return true
		}
	}
	return false
}
