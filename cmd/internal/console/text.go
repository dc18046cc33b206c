package console

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/policy"
)

// textSpan is a substring, which is Highlighted if it matched a rule.
type textSpan struct {
	Text        string
	Highlighted bool
}

const maxHighlightPatterns = 50

// compileEvidencePattern returns a pattern that matches the evidence of verdict, or nil if there is none.
func compileEvidencePattern(verdict policy.Verdict) *regexp.Regexp {
	var matches []string
	for _, rule := range verdict.Rules {
		for _, e := range rule.Evidence {
			if words := strings.Fields(regexp.QuoteMeta(e.Match)); len(words) > 0 && e.Excerpt != "" && len(matches) < maxHighlightPatterns {
				matches = append(matches, strings.Join(words, `\s+`))
			}
		}
	}
	pattern, err := regexp.Compile(strings.Join(matches, "|"))
	if err != nil || len(matches) == 0 {
		return nil
	}
	pattern.Longest()
	return pattern
}

func splitSpans(text string, pattern *regexp.Regexp) (spans []textSpan) {
	end := 0
	if pattern != nil {
		for _, match := range pattern.FindAllStringIndex(text, 1000) {
			spans, end = append(spans, textSpan{text[end:match[0]], false}, textSpan{text[match[0]:match[1]], true}), match[1]
		}
	}
	return append(spans, textSpan{Text: text[end:]})
}

// highlightExcerpt splits e.Excerpt into spans, with e.Match highlighted.
func highlightExcerpt(e policy.Evidence) []textSpan {
	if before, after, found := strings.Cut(e.Excerpt, e.Match); found && e.Match != "" {
		return []textSpan{{Text: before}, {e.Match, true}, {Text: after}}
	}
	return []textSpan{{Text: e.Excerpt}}
}

// escapeInvisible replaces invisible and bidirectional control characters with their code points. Joiners are kept, since
// many scripts and emoji need them.
func escapeInvisible(text string) string {
	isInvisible := func(r rune) bool {
		return r != '\n' && r != '\t' && r != '\u200c' && r != '\u200d' && r != '\ufe0f' &&
			unicode.In(r, unicode.Cc, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
	}
	var b strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if (r < ' ' || r > '~') && isInvisible(r) {
			fmt.Fprintf(&b, "‹U+%04X›", r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

func formatSubject(s view.Summary) string {
	if s.UnavailableReason != "" && s.Subject == "" {
		return "(content not available)"
	}
	return cmp.Or(escapeInvisible(strings.TrimSpace(s.Subject)), "(no subject)")
}

// formatNumber groups digits by thousands.
func formatNumber[N int | uint64](n N) string {
	digits := strconv.FormatUint(uint64(n), 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// formatCount formats n followed by noun, whose plural must end in s.
func formatCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return formatNumber(n) + " " + noun
}

func formatSize(bytes int64) string {
	switch {
	case bytes < 1<<10:
		return formatCount(int(bytes), "byte")
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MB", float64(bytes)/(1<<20))
}

// formatDuration formats d rounded to its largest unit.
func formatDuration(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", max(0, d/time.Second))
	case d < time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	}
	return fmt.Sprintf("%.0f d", d.Hours()/24)
}

// formatSentence formats an error message as a sentence.
func formatSentence(text string) string {
	if text == "" {
		return ""
	}
	return strings.TrimSuffix(strings.ReplaceAll(capitalizeFirst(text), "`", ""), ".") + "."
}

// capitalizeFirst converts the first letter to upper case, unless text starts with an email address.
func capitalizeFirst(text string) string {
	if first, _, _ := strings.Cut(text, " "); first == "" || first[0] >= unicode.MaxASCII || strings.Contains(first, "@") {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

// formatRecordType returns the display name of t.
func formatRecordType(t chain.Type) string {
	return capitalizeFirst(strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(string(t), "MESSAGE_")), "_", " "))
}

// formatApprovers lists the groups whose approval counts towards q now, and after escalation.
func formatApprovers(q policy.Quorum, received time.Time) string {
	if q.EscalateTo == "" {
		return escapeInvisible(q.Group)
	}
	if wait := time.Until(received.Add(q.EscalateAfter)); wait > 0 {
		return escapeInvisible(fmt.Sprintf("%s, or in %s from %s", q.Group, formatDuration(wait), q.EscalateTo))
	}
	return escapeInvisible(q.Group + " or " + q.EscalateTo)
}
