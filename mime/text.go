package mime

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/outseal/outseal/mime/internal/htmltext"
)

// contentCollector appends text and parse problems to message. Its counters span all parts.
type contentCollector struct {
	message          *Message
	quotedBlockCount int
	problemCounts    [2]int // outside and inside attachments
}

func (c *contentCollector) addProblem(location partPath, reason string) {
	c.addSectionProblem(location, "", reason)
}

func (c *contentCollector) addSectionProblem(location partPath, section, reason string) {
	count := &c.problemCounts[min(len(location.fileLocation), 1)]
	*count++
	if *count <= maxProblems {
		c.message.Unreadable = append(c.message.Unreadable, ParseProblem{location.formatLocation(section), sanitizeUTF8(reason), location.fileLocation != ""})
	}
}

// readHTML records the visible text of source, and all the rest as Hidden.
func (c *contentCollector) readHTML(source string, location partPath) {
	result, t := htmltext.Extract(source), location.newText()
	for _, err := range result.Errors {
		c.addProblem(location, err.Error())
	}
	for _, segment := range result.Segments {
		t.Quoted = segment.IsQuoted
		if t.Quoted {
			c.addText(t, segment.Text)
		} else {
			c.addBodyText(t, segment.Text)
		}
	}
	c.addText(Text{Kind: t.Kind, Location: t.Location, Hidden: true, Disguised: true}, result.DisguisedText)
	for _, text := range result.ConditionalTexts {
		c.addHiddenText(location, text)
	}
	c.addText(Text{Kind: t.Kind, Location: location.formatLocation("markup"), Hidden: true}, result.Markup)
}

// addText records content, which must be valid UTF-8, as t's Content with LF line endings and no invisible characters. Text
// encoded in those characters becomes a separate Hidden text.
func (c *contentCollector) addText(t Text, content string) {
	content, hidden := stripInvisible(content)
	t.Content = normalizeToLF(strings.TrimSpace(content))
	if t.Content != "" {
		c.message.Texts = append(c.message.Texts, t)
	}
	hidden = strings.TrimSpace(hidden)
	if hidden != "" {
		t.Hidden, t.Disguised, t.Quoted, t.Content = true, true, false, hidden
		c.message.Texts = append(c.message.Texts, t)
	}
}

func (c *contentCollector) addHiddenText(location partPath, content string) {
	if content != "" {
		t := location.newText()
		t.Hidden = true
		c.addText(t, content)
	}
}

func normalizeToLF(s string) string {
	i := strings.IndexByte(s, '\r')
	if i < 0 {
		return s
	}
	var out strings.Builder
	out.Grow(len(s))
	for ; i >= 0; i = strings.IndexByte(s, '\r') {
		out.WriteString(s[:i])
		s = s[i+1:]
		if s == "" || s[0] != '\n' {
			out.WriteByte('\n')
		}
	}
	out.WriteString(s)
	return out.String()
}

const (
	rightToLeftOverride       = '\u202e'
	firstTagRune, lastTagRune = 0xe0020, 0xe007e
)

// isInvisible reports Unicode's default-ignorable code points.
func isInvisible(r rune) bool {
	switch {
	case r < 0x2000:
		return r == 0xad || r == 0x34f || r == 0x61c || r == 0x115f || r == 0x1160 || r == 0x17b4 || r == 0x17b5 ||
			r >= 0x180b && r <= 0x180f
	case r < 0x2070:
		return r >= 0x200b && r <= 0x200f || r >= 0x202a && r <= 0x202e || r >= 0x2060
	case r < 0xfe00:
		return r == 0x3164
	}
	return r <= 0xfe0f || r == 0xfeff || r == 0xffa0 || r >= 0xfff0 && r <= 0xfffb || r >= 0x1bca0 && r <= 0x1bca3 ||
		r >= 0x1d173 && r <= 0x1d17a || r >= 0xe0000 && r <= 0xe0fff
}

func indexInvisible(s string) int {
	for i := 0; i < len(s); {
		if s[i] < utf8.RuneSelf {
			i += countASCIIPrefix(s[i:])
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		if isInvisible(r) {
			return i
		}
		i += size
	}
	return -1
}

// stripInvisible returns s as displayed, and the text encoded in its invisible characters.
func stripInvisible(s string) (visible, hidden string) {
	i := indexInvisible(s)
	if i < 0 {
		return s, ""
	}
	var visibleText, decodedTags, overridden strings.Builder
	visibleText.Grow(len(s))
	for ; i >= 0; i = indexInvisible(s) {
		visibleText.WriteString(s[:i])
		r, size := utf8.DecodeRuneInString(s[i:])
		s = s[i+size:]
		switch {
		case r >= firstTagRune && r <= lastTagRune:
			if flag := findFlagEmojiEnd(visibleText.String(), r, s); flag > 0 {
				s = s[flag:]
				break
			}
			decodedTags.WriteRune(r - firstTagRune + ' ')
		case r >= 0xe0110 && r <= 0xe016e: // variation selectors, numbered from 16, used as bytes
			decodedTags.WriteRune(r - 0xe0100 + 16)
		case r == rightToLeftOverride:
			end := strings.IndexAny(s, "\u202c\u202e\r\n")
			if end < 0 {
				end = len(s)
			}
			run, inner := stripInvisible(s[:end])
			decodedTags.WriteString(inner)
			overridden.WriteString("\n" + run)
			visibleText.WriteString(applyRTLOverride(run))
			s = s[end:]
		}
	}
	visibleText.WriteString(s)
	return visibleText.String(), decodedTags.String() + overridden.String()
}

// findFlagEmojiEnd returns the remaining length of the flag emoji of England, Scotland or Wales, or 0. These are the only
// legitimate uses of tag characters.
func findFlagEmojiEnd(before string, first rune, after string) int {
	if first == 0xe0067 && strings.HasSuffix(before, "\U0001f3f4") {
		for _, region := range []string{"\U000e0065\U000e006e\U000e0067", "\U000e0073\U000e0063\U000e0074", "\U000e0077\U000e006c\U000e0073"} {
			if tags := "\U000e0062" + region + "\U000e007f"; strings.HasPrefix(after, tags) {
				return len(tags)
			}
		}
	}
	return 0
}

// applyRTLOverride returns s in its display order under a right-to-left override.
func applyRTLOverride(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return unicode.In(r, unicode.Arabic, unicode.Hebrew) }) {
		return s
	}
	runes := []rune(s)
	slices.Reverse(runes)
	return string(runes)
}

// decodeFlowed joins the soft line breaks of format=flowed (RFC 3676).
func decodeFlowed(s string, deleteSpace bool) string {
	var out strings.Builder
	out.Grow(len(s))
	paragraphDepth := -1 // quote depth of the current paragraph, or -1
	for line := range strings.Lines(s) {
		line = strings.TrimRight(line, "\r\n")
		text := strings.TrimLeft(line, ">")
		depth := len(line) - len(text)
		if depth != paragraphDepth {
			if paragraphDepth >= 0 {
				out.WriteByte('\n')
			}
			out.WriteString(line[:depth])
		}
		// Keep the stuffed space where the line would otherwise parse as a quotation.
		if depth == paragraphDepth || depth == 0 && !strings.HasPrefix(text, " >") {
			text = strings.TrimPrefix(text, " ")
		}
		paragraphDepth = -1
		if strings.HasSuffix(text, " ") && text != "-- " && (depth == 0 || text != " ") {
			paragraphDepth = depth
			if deleteSpace {
				text = text[:len(text)-1]
			}
		}
		out.WriteString(text)
		if paragraphDepth < 0 {
			out.WriteByte('\n')
		}
	}
	return out.String()
}
