//go:build integration

package mime

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"
)

// pythonResult is a message as testdata/oracle.py prints it.
type pythonResult struct {
	Subject      string
	Texts, Names []string
}

// TestCorpusMatchesPython parses the test mail of enmime, mikel/mail and Stalwart's mail-parser, in directories of those
// names under OUTSEAL_MAIL_CORPUS. Each problem or difference from Python must have a listed reason.
func TestCorpusMatchesPython(t *testing.T) {
	root := os.Getenv("OUTSEAL_MAIL_CORPUS")
	var paths []string
	requireNoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(path); ext == ".eml" || ext == ".raw" {
			paths = append(paths, path)
		}
		return err
	}))
	if len(paths) == 0 {
		t.Fatal("OUTSEAL_MAIL_CORPUS is not a directory that contains messages")
	}
	python := exec.CommandContext(t.Context(), "python3", append([]string{"testdata/oracle.py"}, paths...)...)
	python.Stderr = os.Stderr
	out, err := python.Output()
	requireNoError(t, err)
	var pythonResults []pythonResult
	requireNoError(t, json.Unmarshal(out, &pythonResults))

	for i, path := range paths {
		raw, err := os.ReadFile(path)
		requireNoError(t, err)
		m := mustRead(t, string(TrimMessageFilePrefix(raw)))
		name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
		if reason := malformedReasons[name]; (reason != "") != (len(m.Unreadable) > 0) {
			t.Errorf("%s: problems are %v; the listed reason is %q", name, m.Unreadable, reason)
		}
		difference := findDifference(m, pythonResults[i])
		if reason := differenceReasons[name]; (reason != "") != (difference != "") {
			t.Errorf("%s: difference is %.300q; the listed reason is %q", name, difference, reason)
		}
	}
	t.Logf("%d messages, %d malformed, %d parsed differently by Python", len(paths), len(malformedReasons), len(differenceReasons))
}

func findDifference(m *Message, expected pythonResult) string {
	if normalizeText(m.Subject) != normalizeText(expected.Subject) {
		return "subject: " + m.Subject + " / " + expected.Subject
	}
	var names []string
	for _, a := range m.Attachments {
		if a.Name != "" {
			names = append(names, a.Name)
		}
	}
	if !slices.Equal(names, expected.Names) {
		return "names: " + strings.Join(names, ",") + " / " + strings.Join(expected.Names, ",")
	}
	// Quotations split a body into several texts, so compare line by line.
	actual := normalizeText(joinAllText(m))
	for line := range strings.Lines(strings.Join(expected.Texts, "\n")) {
		if !strings.Contains(actual, normalizeText(line)) {
			return "text lacks: " + line
		}
	}
	return ""
}

// normalizeText removes white space, quote markers and invisible characters, which Read does not preserve.
func normalizeText(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '>' || isInvisible(r) {
			return -1
		}
		return r
	}, s)
}
