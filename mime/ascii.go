package mime

import (
	"encoding/binary"
	"strings"
)

func isSpaceOrTab(c byte) bool { return c == ' ' || c == '\t' }
func isSpace(c byte) bool {
	return c <= ' ' && (c == ' ' || c == '\t' || c == '\n' || c == '\r' || c == '\f')
}

// equalFoldASCII compares case-insensitively. The length check excludes non-ASCII case folding.
func equalFoldASCII(s, name string) bool { return len(s) == len(name) && strings.EqualFold(s, name) }

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

func loadUint64[T string | []byte](s T) uint64 { return binary.LittleEndian.Uint64([]byte(s[:8])) }

func countASCIIPrefix[T string | []byte](s T) int {
	n := 0
	for n+8 <= len(s) && loadUint64(s[n:])&0x8080808080808080 == 0 {
		n += 8
	}
	for n < len(s) && s[n] < 0x80 {
		n++
	}
	return n
}

// IsASCII reports whether data has no 8-bit byte.
func IsASCII[T string | []byte](data T) bool { return countASCIIPrefix(data) == len(data) }

func trimLeadingSpace(s string) string { return strings.TrimLeft(s, " \t\n\r\f") }

// extractPrintableRuns returns, one per line, the printable ASCII runs in data that are long enough to be a secret.
func extractPrintableRuns(data []byte) string {
	const minRunLength = 20
	isPrintable := func(c byte) bool { return c-' ' < 0x5f || c == '\n' || c == '\r' || c == '\t' }
	var out strings.Builder
	for start := 0; start+minRunLength <= len(data); {
		i := start + minRunLength - 1
		for i >= start && isPrintable(data[i]) {
			i--
		}
		if i < start {
			for i = start + minRunLength; i < len(data) && isPrintable(data[i]); {
				i++
			}
			out.Write(data[start:i])
			out.WriteByte('\n')
		}
		start = i + 1
	}
	return out.String()
}

// SanitizeASCIILine replaces each character of text that is not printable ASCII with '?', for replies and reports.
func SanitizeASCIILine(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text)
}
