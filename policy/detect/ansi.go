package detect

import "strings"

const (
	escapeByte = 0x1b
	// Limits in bytes on the variable part of a sequence.
	maxCSIParameterBytes = 64
	maxOSCPayloadBytes   = 4096
)

var (
	// Forms of ESC and BEL after a backslash, in JSON, source code and logs.
	backslashEscapeForms = []string{"u001b", "u001B", "x1b", "x1B", "033", "33", "u{1b}", "e", "E"}
	backslashBellForms   = []string{"u0007", "x07", "007", "a"}
	// otherEscapeForms are written by cat -v, less, rsyslog, Excel and CI systems.
	otherEscapeForms = []string{"\x1b", "^[", "ESC", "#033", "_x001B_", "\u241b"}

	startsANSISequence = newByteSet(func(c byte) bool { return strings.IndexByte("\x1b\\^E#_[\xc2\xe2", c) >= 0 })
)

// replaceANSIWithNUL overwrites each ANSI escape sequence in text with NUL bytes, which
// the detectors treat as invisible. Offsets in the result equal those in text.
func replaceANSIWithNUL(text string) string {
	if !strings.Contains(text, "[") && !strings.Contains(text, "]") && !strings.Contains(text, "\x1b") && !strings.Contains(text, "\u009b") {
		return text
	}
	var blanked strings.Builder
	for i := 0; i < len(text); i++ {
		if startsANSISequence[text[i]] == 0 {
			continue
		}
		length := getANSISequenceLength(text[i:])
		if length == 0 {
			i += max(countBackslashes(text[i:])-1, 0)
			continue
		}
		blanked.Grow(len(text) - blanked.Len())
		blanked.WriteString(text[blanked.Len():i])
		for range length {
			blanked.WriteByte(foldedInvisible)
		}
		i += length - 1
	}
	if blanked.Len() == 0 {
		return text
	}
	blanked.WriteString(text[blanked.Len():])
	return blanked.String()
}

func countBackslashes(text string) int { return len(text) - len(strings.TrimLeft(text, `\`)) }

// getPrefixLength returns the length of the first of prefixes that starts text, or 0.
func getPrefixLength(text string, prefixes []string) int {
	for _, prefix := range prefixes {
		if strings.HasPrefix(text, prefix) {
			return len(prefix)
		}
	}
	return 0
}

// getBackslashEscapeLength accepts several backslashes, since each level of JSON nesting doubles them.
func getBackslashEscapeLength(text string, forms []string) int {
	count := countBackslashes(text)
	if length := getPrefixLength(text[count:], forms); count > 0 && length > 0 {
		return count + length
	}
	return 0
}

func getEscapeCharacterLength(text string) int {
	return max(getBackslashEscapeLength(text, backslashEscapeForms), getPrefixLength(text, otherEscapeForms))
}

// getANSISequenceLength returns the length of the ECMA-48 sequence that starts text, or 0.
func getANSISequenceLength(text string) int {
	if text[0] == '[' { // a color code whose ESC was lost in copying
		rest := strings.TrimLeft(text[1:min(len(text), maxCSIParameterBytes)], "0123456789;")
		length := min(len(text), maxCSIParameterBytes) - len(rest)
		firstParameter, _, _ := strings.Cut(text[1:length], ";")
		if len(firstParameter) > 0 && len(firstParameter) <= 3 && strings.HasPrefix(rest, "m") && !strings.HasPrefix(rest, "m]") {
			return length + 1
		}
		return 0
	}
	if strings.HasPrefix(text, "\u009b") {
		return findCSIEnd(text, len("\u009b"))
	}
	length := getEscapeCharacterLength(text)
	if length == 0 || length == len(text) {
		return 0
	}
	switch rest := text[length:]; {
	case rest[0] == '[':
		return findCSIEnd(text, length+1)
	case rest[0] == ']' && len(rest) > 1 && isDigit(rest[1]):
		return findOSCEnd(text, length+1)
	case strings.HasPrefix(rest, "(B"), strings.HasPrefix(rest, "(0"):
		return length + 2
	case text[0] == escapeByte && rest[0] >= '0' && rest[0] <= '~':
		return length + 1
	}
	return 0
}

// findCSIEnd returns the end of the control sequence whose parameters begin at text[start], or 0.
func findCSIEnd(text string, start int) int {
	for i := start; i < min(len(text), start+maxCSIParameterBytes); i++ {
		if c := text[i]; c >= '@' && c <= '~' && c != '\\' {
			return i + 1
		} else if c < '0' || c > '?' {
			break
		}
	}
	return 0
}

// findOSCEnd returns the end of the hyperlink or other command whose payload
// begins at text[start], or 0. A payload with a space may be prose and is kept.
func findOSCEnd(text string, start int) int {
	for i := start; i < min(len(text), start+maxOSCPayloadBytes); i++ {
		rest := text[i:]
		if length := max(getBackslashEscapeLength(rest, backslashBellForms), getPrefixLength(rest, []string{"\a", "^G"})); length > 0 {
			return i + length
		}
		if length := getEscapeCharacterLength(rest); length > 0 {
			// The backslash of the terminator is escaped as often as ESC is.
			count := min(countBackslashes(rest[length:]), max(1, 2*countBackslashes(rest)))
			if count == 0 {
				return 0
			}
			return i + length + count
		}
		if rest[0] <= ' ' {
			break
		}
		i += max(countBackslashes(rest)-1, 0)
	}
	return 0
}
