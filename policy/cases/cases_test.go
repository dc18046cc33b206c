package cases

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/outseal/outseal/policy"
)

func readFile(t testing.TB, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func mustParsePolicy(t testing.TB, source string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(source))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// listPolicyFiles lists the repository's policies. Each has a table of cases in the same directory.
func listPolicyFiles(t testing.TB) []string {
	t.Helper()
	var names []string
	for _, pattern := range []string{"../testdata/*.yaml", "../../configs/policy*.yaml", "../../configs/policies/*.yaml"} {
		found, err := filepath.Glob(pattern)
		if err != nil || len(found) == 0 {
			t.Fatalf("no files match %s: %v", pattern, err)
		}
		names = append(names, found...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, ".cases.yaml") })
}

func runCaseTable(t *testing.T, p *policy.Policy, name string, source []byte) {
	t.Helper()
	cases, err := Parse(name, source)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		var eml []byte
		if c.File != "" {
			eml = readFile(t, filepath.Join(filepath.Dir(name), c.File))
		}
		if result, err := c.Run(p, eml); err != nil || !result.Passed {
			t.Errorf("%s: %s: actual %q, expected %q, error %v\n%+v", name, c.Name, result.Actual, result.Expected, err, result.Verdict)
		}
	}
}

func TestPoliciesPassTheirCaseTables(t *testing.T) {
	for _, name := range listPolicyFiles(t) {
		table := strings.TrimSuffix(name, ".yaml") + ".cases.yaml"
		runCaseTable(t, mustParsePolicy(t, string(readFile(t, name))), table, readFile(t, table))
	}
}

func TestParseAcceptsBOMAndCRLF(t *testing.T) {
	convertToWindows := func(name string) string {
		return "\uFEFF" + strings.ReplaceAll(string(readFile(t, name)), "\n", "\r\n")
	}
	runCaseTable(t, mustParsePolicy(t, convertToWindows("../testdata/custom.yaml")), "cases.yaml", []byte(convertToWindows("../testdata/custom.cases.yaml")))
}

// A table in the manual is run against the manual's first policy.
func TestManualExamplesParseAndPass(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(readFile(t, "../../docs/policy.md")), -1)
	if len(examples) < 2 {
		t.Fatal("the manual has no examples")
	}
	for _, example := range examples {
		if strings.HasPrefix(example[1], "cases:") {
			runCaseTable(t, mustParsePolicy(t, examples[0][1]), "policy.md", []byte(example[1]))
		} else {
			mustParsePolicy(t, example[1])
		}
	}
}

func TestCaseFailsOnMismatchedExpectation(t *testing.T) {
	for expectation, expected := range map[string]string{
		"want: allow":                             "allow",
		"want: hold, rules: []":                   "hold; rules: (none)",
		"want: hold, rules: [new-recipient, bcc]": "hold; rules: bcc, new-recipient",
		"want: hold, observed: bcc":               "hold; observed: bcc",
		"want: hold, exempted: bcc":               "hold; exempted: bcc",
	} {
		cases, err := Parse("cases.yaml", []byte("cases: {to: a@x.example, "+expectation+"}"))
		if err != nil {
			t.Fatal(err)
		}
		result, err := cases[0].Run(policy.Default(), nil)
		if err != nil || result.Passed || result.Expected != expected || !strings.HasPrefix(result.Actual, "hold; rules: new-recipient") {
			t.Errorf("%s: actual %+v, %v", expectation, result, err)
		}
	}
}

func TestParseRejectsInvalidTables(t *testing.T) {
	for source, expected := range map[string]string{
		"":                          "t.yaml: cases: the table has no cases",
		"cases:\n- to: a@x.example": `t.yaml:2: cases[0].want: "" is not a verdict; expected one of allow, hold, deny`,
		"cases:\n- want: hold":      "t.yaml:2: cases[0]: a case needs to, file or request",
		"cases:\n- to: nobody":      `t.yaml:2: cases[0].to[0]: address "nobody" is not of the form`,
		"cases: {want: hold, file: a.eml, text: x}":                                "cases[0].file: a case takes its content either",
		"cases: {want: deny, request: {url: x.example}}":                           "cases[0].request.url: \"x.example\" is not a URL",
		"cases: {want: deny, request: {method: GET}}":                              "cases[0].request.url: a request needs a URL",
		"cases: {want: deny, to: a@x.example, request: {url: 'http://x.example'}}": "either a request or a mail",
	} {
		if _, err := Parse("t.yaml", []byte(source)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: error %v, expected %s", source, err, expected)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(readFile(f, "../testdata/custom.cases.yaml"))
	f.Fuzz(func(t *testing.T, source []byte) {
		if cases, err := Parse("cases.yaml", source); err == nil && len(cases) == 0 {
			t.Error("Parse returned neither cases nor an error")
		}
	})
}
