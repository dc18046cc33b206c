package mime

import (
	"bytes"
	"regexp"
	"strings"
	"testing"
)

var canonicalCases = map[string]string{
	"":                                  "\r\n",
	"A: 1\n\nx":                         "A: 1\r\n\r\nx\r\n",
	"A: 1\r\rx\r":                       "A: 1\r\n\r\nx\r\n",
	"A: 1\r\n\r\nx\r\r\n.y\n\r":         "A: 1\r\n\r\nx\r\n\r\n.y\r\n\r\n",
	"BCC : a,\n\tb\n c\nA: 1\n\nBcc: x": "A: 1\r\n\r\nBcc: x\r\n",
	"A: 1\rresent-bcc: a\rOUTSEAL-Authorization: 1\r\rx": "A: 1\r\n\r\nx\r\n",
	"X-Bcc: 1\nBcc-X: 2\nOutseal: 3\nA: 1\n Bcc: 4\n":    "X-Bcc: 1\r\nBcc-X: 2\r\nOutseal: 3\r\nA: 1\r\n Bcc: 4\r\n",
	"A: 1\nBcc: last": "A: 1\r\n",
	"Bcc: only":       "\r\n",
	"\nBcc: body":     "\r\nBcc: body\r\n",
}

func TestCanonicalizeNormalizesLineEndingsAndDropsPrivateFields(t *testing.T) {
	for raw, expected := range canonicalCases {
		assertEqual(t, string(Canonicalize([]byte(raw))), expected)
	}
}

func TestCanonicalizeDoesNotCopyCanonicalInput(t *testing.T) {
	raw := []byte("To: a@b.example\r\n\r\n.\x00\xff\r\n")
	if actual := Canonicalize(raw); &actual[0] != &raw[0] || len(actual) != len(raw) {
		t.Error("canonical input was copied")
	}
}

func FuzzCanonicalize(f *testing.F) {
	for raw := range canonicalCases {
		f.Add([]byte(raw))
	}
	ending := regexp.MustCompile(`\r\n|\r|\n`)
	private := regexp.MustCompile(`(?m)^([Bb][Cc][Cc]|Resent-Bcc|Outseal-[!-9;-~]*)[ \t]*:`)
	f.Fuzz(func(t *testing.T, raw []byte) {
		backing := append(bytes.Clone(raw), "spare"...)
		actual := string(Canonicalize(backing[:len(raw)]))
		assertEqual(t, string(backing), string(raw)+"spare")
		assertEqual(t, string(Canonicalize([]byte(actual))), actual)
		assertEqual(t, ending.ReplaceAllString(actual, "\r\n"), actual)
		header, body, _ := strings.Cut("\r\n"+actual, "\r\n\r\n")
		if private.MatchString(header) || !strings.HasSuffix(actual, "\r\n") {
			t.Errorf("%q is not canonical", actual)
		}
		_, expected, _ := strings.Cut("\r\n"+ending.ReplaceAllString(string(raw), "\r\n"), "\r\n\r\n")
		assertEqual(t, strings.TrimSuffix(body, "\r\n"), strings.TrimSuffix(expected, "\r\n"))
	})
}

func TestGetHeaderValuesUnfoldsTopLevelFields(t *testing.T) {
	actual := GetHeaderValues([]byte("bcc : a,\n b\rX: 1\r\nBcc:c \n\nBcc: body"), "Bcc")
	assertEqual(t, strings.Join(actual, "|"), "a, b|c")
}

func TestTrimMessageFilePrefixRemovesBOMAndMboxLine(t *testing.T) {
	for saved, expected := range map[string]string{
		"\xef\xbb\xbfFrom a@b.example Sat Jan  2 10:00:00 2027\r\nTo: x": "To: x",
		"From - Sat Jan 02\nTo: x":                                       "To: x",
		"From : a@b.example\n":                                           "From : a@b.example\n",
		"From: a@b.example\n":                                            "From: a@b.example\n",
	} {
		assertEqual(t, string(TrimMessageFilePrefix([]byte(saved))), expected)
	}
}
