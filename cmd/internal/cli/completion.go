package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// completionScripts call the binary, so they remain valid after an upgrade. Without candidates, each shell completes a file name.
var completionScripts = map[string]string{
	"bash": `_outseal() {
  local IFS=$'\n'
  COMPREPLY=($(outseal __complete -- "${COMP_WORDS[@]:1:COMP_CWORD}"))
}
complete -o default -F _outseal outseal
`,
	"zsh": `#compdef outseal
_outseal() {
  local -a found
  found=(${(f)"$(outseal __complete -- "${(@)words[2,CURRENT]}")"})
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _outseal ]]; then _outseal; else compdef _outseal outseal; fi
`,
	"fish": `function __outseal_complete
  set -l current (commandline -ct)
  outseal __complete -- (commandline -opc)[2..-1] "$current"
end
complete -c outseal -n 'count (__outseal_complete) >/dev/null' -f -a '(__outseal_complete)'
`,
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish. Load it with: source <(outseal completion bash)"`
}

func (c *completionCommand) Run(e *commandEnv) error {
	_, err := io.WriteString(e.stdout, completionScripts[c.Shell])
	return err
}

// completeCommand prints the completions of the last element of Words.
type completeCommand struct {
	Words []string `arg:"" optional:""`
}

func (c *completeCommand) Run(e *commandEnv) error {
	if len(c.Words) < 2 { // Words[0] is "--".
		return nil
	}
	before, current := c.Words[1:len(c.Words)-1], c.Words[len(c.Words)-1]
	node := e.parseContext.Model.Node
	for _, word := range before {
		if i := slices.IndexFunc(node.Children, func(n *kong.Node) bool { return n.Name == word }); i >= 0 {
			node = node.Children[i]
		}
	}
	for _, word := range listCompletions(node, strings.HasPrefix(current, "-")) {
		if strings.HasPrefix(word, current) {
			fmt.Fprintln(e.stdout, word)
		}
	}
	return nil
}

func listCompletions(node *kong.Node, flags bool) (words []string) {
	if flags {
		for _, flag := range slices.Concat(node.AllFlags(true)...) {
			words = append(words, "--"+flag.Name)
		}
		return words
	}
	for _, child := range node.Children {
		if !child.Hidden {
			words = append(words, child.Name)
		}
	}
	if len(node.Positional) > 0 && node.Positional[0].Enum != "" {
		words = node.Positional[0].EnumSlice()
	}
	return words
}
