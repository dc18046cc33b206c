package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

// readManualPages returns the text of each page by its path.
func readManualPages(t *testing.T) map[string]string {
	paths, err := filepath.Glob("../../../docs/*.md")
	requireNoError(t, err)
	pages := map[string]string{}
	for _, path := range append(paths, "../../../README.md", "../../../CHANGELOG.md") {
		text, err := os.ReadFile(path)
		requireNoError(t, err)
		pages[path] = string(text)
	}
	return pages
}

func TestManualLinksResolve(t *testing.T) {
	t.Parallel()
	link, heading := regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation, pages := regexp.MustCompile(`[^\w -]`), readManualPages(t)
	for path, text := range pages {
		for _, found := range link.FindAllStringSubmatch(text, -1) {
			target, section := path, found[2]
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(path), found[1])
			}
			_, err := os.Stat(target)
			if err != nil || section != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == section
			}) {
				t.Errorf("%s: %s leads nowhere", path, found[0])
			}
		}
	}
}

func TestManualUsesExistingCommandsAndFlags(t *testing.T) {
	t.Parallel()
	use, root := regexp.MustCompile("(?m)(?:^|`|\\$\\(|-- )outseal ([a-z][^`#|\n]*)"), kong.Must(new(rootCommand)).Model.Node
	// The label of a signed text, such as "outseal proof 1", matches the command syntax but is not a command.
	noCommand := regexp.MustCompile(`\\\n|outseal \w+ 1\b`)
	for path, text := range readManualPages(t) {
		for _, found := range use.FindAllStringSubmatch(noCommand.ReplaceAllString(text, " "), -1) {
			own, _, _ := strings.Cut(found[1], " -- ")
			command := root
			for word := range strings.FieldsSeq(strings.NewReplacer(")", " ", "=", " ").Replace(own)) {
				if i := slices.IndexFunc(command.Children, func(n *kong.Node) bool { return n.Name == word }); i >= 0 {
					command = command.Children[i]
				} else if name, isFlag := strings.CutPrefix(word, "--"); isFlag && !hasFlag(command, name) || !isFlag && command == root {
					t.Errorf("%s: `outseal %s` has no %s", path, found[1], word)
					break
				}
			}
		}
	}
}

func hasFlag(command *kong.Node, name string) bool {
	return slices.ContainsFunc(slices.Concat(command.AllFlags(false)...), func(f *kong.Flag) bool { return f.Name == name }) ||
		command.DefaultCmd != nil && hasFlag(command.DefaultCmd, name)
}

func TestExampleSettingsAreValid(t *testing.T) {
	t.Parallel()
	var line rootCommand
	parsed, err := kong.Must(&line).Parse([]string{"serve", "--config", "../../../configs/outseal.yaml"})
	requireNoError(t, err)
	requireNoError(t, line.Serve.Load(parsed))
	requireNoError(t, line.Serve.CheckSettings())
	var output strings.Builder
	if code := Run(t.Context(), []string{"policy", "test", "../../../configs/policy.cases.yaml", "--policy", string(line.Serve.Policy)}, nil, &output, &output); code != 0 {
		t.Errorf("policy test: exit %d:\n%s", code, &output)
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
