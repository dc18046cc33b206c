package mime

import (
	"fmt"
	"strings"
	"testing"
)

func TestComposeMatchesRead(t *testing.T) {
	m, err := Compose(MessageParts{
		Header:  []Field{{"From", "Agent <agent@corp.example>"}, {"To", "pat@customer.example"}},
		Subject: "Hello", Text: []string{"one\n> two"}, HTML: []string{"<p>three"},
		Files: []File{{"a.txt", "text/plain; charset=iso-8859-2", []byte("\xb1")}},
	})
	if err != nil {
		t.Fatal(err)
	}
	expected := mustRead(t, testHeader+buildMultipart("b", "\none\n> two", "Content-Type: text/html\n\n<p>three",
		"Content-Type: text/plain; charset=iso-8859-2; name=a.txt\n\n\xb1"))
	assertReadable(t, m)
	assertEqual(t, joinVisibleText(m), "one|three|ą")
	assertEqual(t, fmt.Sprint(m.From, m.To, m.HTML), fmt.Sprint(expected.From, expected.To, expected.HTML))
	assertEqual(t, m.Fingerprint(), expected.Fingerprint())
}

func TestComposeReportsInvalidInput(t *testing.T) {
	m, err := Compose(MessageParts{Subject: "a\r\nBcc: x@y.test", Text: []string{"\xff"}, Unreadable: []ParseProblem{{"body", "a template", false}}})
	if err != nil {
		t.Fatal(err)
	}
	assertValidUTF8(t, m)
	assertProblem(t, m, "line break", false)
	assertProblem(t, m, "a template", false)
	if _, err := Compose(MessageParts{Files: make([]File, MaxParts+1)}); err == nil {
		t.Error("too many files were accepted")
	}
}

func TestFingerprintDependsOnlyOnContent(t *testing.T) {
	const csv = "Content-Type: text/csv; name=a.csv\n"
	first := testHeader + "Message-ID: <1@x.test>\n" + buildMultipart("one", "\ncafé\nnow", csv+"\na\nb")
	again := "Date: today\n" + testHeader + buildMultipart("two", quotedPrintableHeader+"\ncaf=C3=\n=A9\nnow\n", csv+base64Header+"\n"+encodeBase64("a\nb"))
	expected := mustRead(t, first).Fingerprint()
	assertEqual(t, mustRead(t, again).Fingerprint(), expected)
	for old, other := range map[string]string{"Hello": "Hi", "now": "later", "a.csv": "b.csv", "a\nb": "a\nc"} {
		if mustRead(t, strings.Replace(first, old, other, 1)).Fingerprint() == expected {
			t.Errorf("changing %q does not change the fingerprint", old)
		}
	}
}
