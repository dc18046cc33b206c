// Package terminal escapes untrusted text for printing, so that it cannot move the cursor, change colors, reorder a line or
// imitate Outseal's own output.
package terminal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// EscapeLine makes s safe to print within one line by escaping non-graphic characters.
func EscapeLine(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

// EscapeBlock escapes each line of s and prefixes it with indent.
func EscapeBlock(indent, s string) string {
	var b strings.Builder
	for line := range strings.Lines(strings.TrimRight(s, "\r\n")) {
		b.WriteString(indent + EscapeLine(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")) + "\n")
	}
	return b.String()
}

// Truncate shortens s to at most n characters, ending with an ellipsis.
func Truncate(s string, n int) string {
	if utf8.RuneCountInString(s) <= n {
		return s
	}
	return string([]rune(s)[:n-1]) + "…"
}

// FormatTime formats t in the local time zone.
func FormatTime(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05") }

// Table aligns rows of cells.
type Table struct{ w *tabwriter.Writer }

// NewTable starts a table. Errors from w are reported by Flush.
func NewTable(w io.Writer) Table { return Table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

// AddRow escapes cells and adds them as a row.
func (t Table) AddRow(cells ...string) {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = EscapeLine(cell)
	}
	fmt.Fprintln(t.w, strings.TrimRight(strings.Join(escaped, "\t"), "\t"))
}

// Flush prints the table.
func (t Table) Flush() error { return t.w.Flush() }

// WriteJSON writes v to w on one line. It also escapes the control and bidirectional characters that encoding/json does not.
func WriteJSON[T any](w io.Writer, v T) error {
	var encoded, escaped bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if unicode.IsGraphic(r) || r == '\n' {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	_, err := escaped.WriteTo(w)
	return err
}
