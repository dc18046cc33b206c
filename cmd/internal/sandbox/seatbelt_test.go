package sandbox

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSeatbeltProfilePassesPathsAsParameters(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	requireNoError(t, err)
	data, policy, link := filepath.Join(root, "a\")) (allow default) ;\\\n%s=é"), filepath.Join(root, "policy"), filepath.Join(root, "link")
	requireNoError(t, os.Mkdir(data, 0o700))
	requireNoError(t, os.WriteFile(policy, nil, 0o600))
	requireNoError(t, os.Symlink("policy", link))
	arguments := buildSeatbeltArguments(Spec{HiddenPaths: []string{data}, ReadOnlyPaths: []string{link}})
	profile := arguments[len(arguments)-1]
	if strings.Contains(profile, root) || strings.Count(profile, "(") != strings.Count(profile, ")") {
		t.Fatalf("the profile contains a path or is unbalanced:\n%s", profile)
	}
	for i := 0; arguments[i] == "-D"; i += 2 {
		name, path, _ := strings.Cut(arguments[i+1], "=")
		profile = strings.ReplaceAll(profile, `(param "`+name+`")`, path)
	}
	for rule, expected := range map[string]bool{
		"(deny file-read* (subpath " + data + "))":                            true,
		"(deny network-outbound (remote unix-socket (subpath " + data + ")))": true,
		"(deny file-write* file-link (subpath " + policy + "))":               true,
		"(deny file-write-unlink (literal " + link + "))":                     true,
		"(deny file-write-unlink (literal " + root + "))":                     true,
		"(deny file-read* (subpath " + policy + "))":                          false,
		"(param": false,
	} {
		if strings.Contains(profile, rule) != expected {
			t.Errorf("expected presence of %q to be %t in:\n%s", rule, expected, profile)
		}
	}
}
