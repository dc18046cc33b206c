package mime

import (
	"bytes"
	"iter"
	"strings"
)

const byteOrderMark = "\xef\xbb\xbf"

var crlf = []byte("\r\n")

// Canonicalize returns the form of raw that is stored, evaluated and sent: CRLF line endings, and no top-level Bcc,
// Resent-Bcc or Outseal-* field. It returns raw itself if that is canonical, and never modifies it.
func Canonicalize(raw []byte) []byte {
	b := dropPrivateFields(normalizeToCRLF(raw))
	if !bytes.HasSuffix(b, crlf) {
		b = append(b[:len(b):len(b)], crlf...)
	}
	return b
}

func normalizeToCRLF(b []byte) []byte {
	lfCount, crCount := bytes.Count(b, crlf[1:]), bytes.Count(b, crlf[:1])
	if lfCount == crCount && hasNoBareLF(b) {
		return b
	}
	out := make([]byte, 0, len(b)+lfCount+crCount)
	for len(b) > 0 {
		end, next := findLineEnd(b)
		out = append(out, b[:end]...)
		if next > end {
			out = append(out, crlf...)
		}
		b = b[next:]
	}
	return out
}

func hasNoBareLF(b []byte) bool {
	for {
		i := bytes.IndexByte(b, '\n')
		if i < 0 {
			return true
		}
		if i == 0 || b[i-1] != '\r' {
			return false
		}
		b = b[i+1:]
	}
}

// findLineEnd returns the end of the first line and the start of the next. It searches in windows to stay linear on input
// with only one kind of line ending.
func findLineEnd(b []byte) (end, next int) {
	const window = 128
	for start := 0; start < len(b); start += window {
		w := b[start:min(start+window, len(b))]
		lfIndex := bytes.IndexByte(w, '\n')
		if lfIndex >= 0 {
			w = w[:lfIndex]
		}
		if i := bytes.IndexByte(w, '\r'); i >= 0 {
			end = start + i
			if bytes.HasPrefix(b[end:], crlf) {
				return end, end + 2
			}
			return end, end + 1
		}
		if lfIndex >= 0 {
			return start + lfIndex, start + lfIndex + 1
		}
	}
	return len(b), len(b)
}

// iterateRawFields yields the offset and bytes of each header field, with continuation lines and line ending.
func iterateRawFields(b []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for start := 0; start < len(b) && b[start] != '\r' && b[start] != '\n'; {
			end := start
			for end == start || end < len(b) && isSpaceOrTab(b[end]) {
				_, next := findLineEnd(b[end:])
				end += next
			}
			if !yield(start, b[start:end]) {
				return
			}
			start = end
		}
	}
}

// cutField splits a raw field. RFC 5322 section 4.5 allows blanks before the colon.
func cutField(field []byte) (name, value []byte, ok bool) {
	n := 0
	for n < len(field) && field[n] > ' ' && field[n] < 0x7f && field[n] != ':' {
		n++
	}
	colon := n
	for colon < len(field) && isSpaceOrTab(field[colon]) {
		colon++
	}
	if n == 0 || colon == len(field) || field[colon] != ':' {
		return nil, nil, false
	}
	return field[:n], field[colon+1:], true
}

func dropPrivateFields(b []byte) []byte {
	var out []byte
	copied := 0
	for start, field := range iterateRawFields(b) {
		if name, _, ok := cutField(field); !ok || !isPrivateField(string(name)) {
			continue
		}
		if out == nil {
			out = make([]byte, 0, len(b))
		}
		out = append(out, b[copied:start]...)
		copied = start + len(field)
	}
	if out == nil {
		return b
	}
	return append(out, b[copied:]...)
}

func isPrivateField(name string) bool {
	return equalFoldASCII(name, "Bcc") || equalFoldASCII(name, "Resent-Bcc") || hasPrefixFold(name, "Outseal-")
}

// GetHeaderValues returns the unfolded, undecoded values of the top-level field name. raw need not be canonical.
func GetHeaderValues(raw []byte, name string) []string {
	var values []string
	for _, field := range iterateRawFields(raw) {
		if n, value, ok := cutField(field); ok && equalFoldASCII(string(n), name) {
			values = append(values, unfoldField(string(value)))
		}
	}
	return values
}

// TrimMessageFilePrefix removes a leading byte order mark and mbox "From " line from b.
func TrimMessageFilePrefix(b []byte) []byte {
	b = bytes.TrimPrefix(b, []byte(byteOrderMark))
	if _, _, isField := cutField(b); !isField && bytes.HasPrefix(b, []byte("From ")) {
		_, next := findLineEnd(b)
		return b[next:]
	}
	return b
}

func unfoldField(value string) string {
	value = strings.TrimSpace(value)
	return strings.ReplaceAll(strings.ReplaceAll(value, "\r", ""), "\n", "")
}
