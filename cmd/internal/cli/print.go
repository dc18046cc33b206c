package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/outseal/outseal/cmd/internal/render"
	"github.com/outseal/outseal/cmd/internal/terminal"
)

// quotePrefix distinguishes message text from Outseal's own output.
const quotePrefix = "  | "

// printResult prints v as JSON if format requests it, and text otherwise.
func printResult[T any](e *commandEnv, format jsonFlag, v T, text string) error {
	if format.JSON {
		return terminal.WriteJSON(e.stdout, v)
	}
	_, err := io.WriteString(e.stdout, terminal.EscapeBlock("", text))
	return err
}

// printList prints items as JSON Lines or as a table, and emptyText for an empty table.
func printList[T any](e *commandEnv, format jsonFlag, items []T, emptyText string, heading []string, row func(T) []string) error {
	table := terminal.NewTable(e.stdout)
	switch {
	case format.JSON:
	case len(items) == 0:
		table.AddRow(emptyText)
	default:
		table.AddRow(heading...)
	}
	for _, item := range items {
		if !format.JSON {
			table.AddRow(row(item)...)
		} else if err := terminal.WriteJSON(e.stdout, item); err != nil {
			return err
		}
	}
	return table.Flush()
}

// formatCount returns n and noun, with a plural s unless n is 1.
func formatCount[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func joinStrings[S ~string](list []S) string {
	texts := make([]string, len(list))
	for i, s := range list {
		texts[i] = string(s)
	}
	return strings.Join(texts, ", ")
}

// printSignedNote prints the signed note unmodified, or returns err if it is not nil.
func (e *commandEnv) printSignedNote(format jsonFlag, name string, signed []byte, err error) error {
	if err != nil {
		return err
	}
	return printResult(e, format, map[string]string{name: string(signed)}, string(signed))
}

func printFactTable(w io.Writer, indent string, facts []render.Fact) {
	table := terminal.NewTable(w)
	for _, f := range facts {
		table.AddRow(indent+f.Label, f.Value)
	}
	_ = table.Flush() // w stores its first write error.
}

func printHeading(w io.Writer, format string, args ...any) {
	fmt.Fprint(w, "\n", terminal.EscapeLine(fmt.Sprintf(format, args...)), "\n")
}

func printIndented(w io.Writer, format string, args ...any) {
	fmt.Fprint(w, "  ", terminal.EscapeLine(fmt.Sprintf(format, args...)), "\n")
}

func formatReportedValue(text string) string { return cmp.Or(text, render.NotReportedText) }

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
