package mime

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const (
	testHeader = "From: Agent <agent@corp.example>\nTo: pat@customer.example\nSubject: Hello\n"
	// testSecret is a placeholder secret that must be extracted from any position.
	testSecret = "MARKER0123456789abcdefghij"
)

func mustRead(t testing.TB, raw string) *Message {
	t.Helper()
	m, err := Read(Canonicalize([]byte(raw)))
	if err != nil {
		t.Fatal(err)
	}
	assertValidUTF8(t, m)
	return m
}

func composeWithFile(t testing.TB, name string, data []byte) *Message {
	t.Helper()
	m, err := Compose(MessageParts{Files: []File{{Name: name, Data: data}}})
	if err != nil {
		t.Fatal(err)
	}
	assertValidUTF8(t, m)
	return m
}

// assertValidUTF8 checks that every string in m is valid UTF-8.
func assertValidUTF8(t testing.TB, m *Message) {
	t.Helper()
	all := slices.Concat([]string{m.Subject, m.MessageID}, m.InReplyTo, m.References, m.HTML)
	for _, f := range m.Header {
		all = append(all, f.Name, f.Value)
	}
	for _, text := range m.Texts {
		all = append(all, text.Location, text.Content)
	}
	for _, a := range m.Attachments {
		all = append(all, a.Name, a.Type)
	}
	for _, p := range m.Unreadable {
		all = append(all, p.Location, p.Reason)
	}
	for _, s := range all {
		if !utf8.ValidString(s) {
			t.Fatalf("%q is not UTF-8", s)
		}
	}
}

func joinTexts(m *Message, keep func(Text) bool) string {
	var contents []string
	for _, t := range m.Texts {
		if keep(t) {
			contents = append(contents, t.Content)
		}
	}
	return strings.Join(contents, "|")
}

func joinVisibleText(m *Message) string {
	return joinTexts(m, func(t Text) bool { return !t.Hidden && !t.Quoted && (t.Kind == BodyText || t.Kind == AttachmentText) })
}
func joinHiddenText(m *Message) string { return joinTexts(m, func(t Text) bool { return t.Hidden }) }
func joinAllText(m *Message) string    { return joinTexts(m, func(Text) bool { return true }) }

func assertReadable(t testing.TB, m *Message) {
	t.Helper()
	if len(m.Unreadable) > 0 {
		t.Errorf("unreadable: %v", m.Unreadable)
	}
}

func assertProblem(t testing.TB, m *Message, reason string, inAttachment bool) {
	t.Helper()
	if !slices.ContainsFunc(m.Unreadable, func(p ParseProblem) bool {
		return strings.Contains(p.Reason, reason) && p.InAttachment == inAttachment
	}) {
		t.Errorf("problems are %v, expected %q with InAttachment %v", m.Unreadable, reason, inAttachment)
	}
}

func assertContains(t testing.TB, actual, expected string) {
	t.Helper()
	if !strings.Contains(actual, expected) {
		t.Errorf("%.600q lacks %q", actual, expected)
	}
}

func assertEqual[T comparable](t testing.TB, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("actual %#v, expected %#v", actual, expected)
	}
}

func encodeBase64(s string) string {
	var out strings.Builder
	for line := range slices.Chunk([]byte(s), 57) {
		out.WriteString(base64.StdEncoding.EncodeToString(line) + "\n")
	}
	return out.String()
}

func buildMultipart(boundary string, parts ...string) string {
	return "Content-Type: multipart/mixed; boundary=" + boundary + "\n\n--" + boundary + "\n" +
		strings.Join(parts, "\n--"+boundary+"\n") + "\n--" + boundary + "--\n"
}

func buildAttachment(name, data string) string {
	return "Content-Type: application/octet-stream\nContent-Disposition: attachment; filename=\"" + name +
		"\"\nContent-Transfer-Encoding: base64\n\n" + encodeBase64(data)
}
