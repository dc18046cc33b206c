package cli

import (
	"fmt"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/outseal/outseal/ledger/golden"
)

func TestCommandsMatchGolden(t *testing.T) {
	t.Parallel()
	golden.CheckLines(t, "testdata/commands.txt", listCommandSyntax("outseal", kong.Must(new(rootCommand)).Model.Node))
}

// listCommandSyntax returns one line for each command, alias, flag and positional argument under node.
func listCommandSyntax(path string, node *kong.Node) []string {
	lines := []string{path}
	for _, alias := range node.Aliases {
		lines = append(lines, path+" alias="+alias)
	}
	if node.DefaultCmd != nil {
		lines = append(lines, path+" default="+node.DefaultCmd.Name)
	}
	for _, flag := range node.Flags {
		lines = append(lines, path+" --"+flag.Name)
		if flag.Short != 0 {
			lines = append(lines, fmt.Sprintf("%s --%s short=%c", path, flag.Name, flag.Short))
		}
	}
	for index, argument := range node.Positional {
		lines = append(lines, fmt.Sprintf("%s argument[%d]=%s", path, index, argument.Name))
	}
	for _, child := range node.Children {
		lines = append(lines, listCommandSyntax(path+" "+child.Name, child)...)
	}
	return lines
}
