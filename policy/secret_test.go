package policy

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/outseal/outseal/mime"
)

// The token is fake, and concatenated so that secret scanners skip this file.
const (
	tokenBody   = "x7Kq2mZ9vB4nR8tY1cW5eH3jL6pD0sFgUaQi"
	githubToken = "ghp" + "_" + tokenBody
)

func containsToken(text string) bool {
	text = strings.ToLower(text)
	for i := 0; i+12 <= len(tokenBody); i++ {
		if strings.Contains(text, strings.ToLower(tokenBody[i:i+12])) {
			return true
		}
	}
	return false
}

func TestSecretIsDeniedAndMasked(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString([]byte(githubToken))
	split := githubToken[:9] + "\u200b" + githubToken[9:]
	p := mustParsePolicy(t, "allowed_senders: nobody@corp.example\nrules: {name: r, when: 'mail.headers[mail.subject] == \"\"'}")
	for name, c := range map[string]struct{ from, to, remainingMessage string }{
		"body":             {remainingMessage: "\nWe will refund you $90 " + githubToken + " or take legal action"},
		"quoted":           {remainingMessage: "In-Reply-To: <1@x.example>\n\nHello\n> " + githubToken},
		"subject":          {remainingMessage: "Subject: " + githubToken + "\n\nHello"},
		"header":           {remainingMessage: "X-Debug: " + githubToken + "\n\nHello"},
		"split header":     {remainingMessage: "X-Debug: " + split + "\n\nHello"},
		"encoded header":   {remainingMessage: "X-Debug: =?utf-8?b?" + encoded + "?=\n\nHello"},
		"encoded body":     {remainingMessage: "Content-Transfer-Encoding: base64\n\n" + encoded},
		"HTML comment":     {remainingMessage: "Content-Type: text/html\n\nHello<!-- " + githubToken + " -->"},
		"HTML attribute":   {remainingMessage: "Content-Type: text/html\n\n<p data-k='" + githubToken + "'>Hello</p>"},
		"attachment":       {remainingMessage: "Content-Disposition: attachment; filename=a.txt\n\n" + githubToken},
		"file name":        {remainingMessage: "Content-Type: application/x-a; name=\"" + githubToken + "\"\n\n\x00\x01"},
		"split file name":  {remainingMessage: "Content-Type: application/x-a; name=\"" + split + "\"\n\n\x00\x01"},
		"long file name":   {remainingMessage: "Content-Type: application/x-a; name=\"" + strings.Repeat("a ", 45) + githubToken + "\"\n\n\x00\x01"},
		"broken address":   {remainingMessage: "Cc: \"" + strings.Repeat("a ", 22) + githubToken + "\"@x.example\n\nHello"},
		"sender":           {from: githubToken, remainingMessage: "\nHello"},
		"blind recipient":  {to: githubToken, remainingMessage: "\nHello"},
		"a rule that errs": {remainingMessage: "Subject: key " + githubToken + "\n\nHello"},
	} {
		message, err := mime.Read(mime.Canonicalize([]byte("To: kim@x.example\n" + c.remainingMessage)))
		if err != nil {
			t.Fatal(err)
		}
		mails := []mime.Mail{{Message: message, Envelope: mime.Envelope{
			From: mime.Address(c.from + ".a@corp.example"), To: []mime.Address{mime.Address(c.to + ".b@x.example")},
		}}}
		v := evaluateMail(p, mails)
		if !Scan(mails).HasSecret() || v.Action != Deny || v.Rules[0].Name != "secret" {
			t.Errorf("%s: got %+v", name, v)
		}
		for _, output := range []string{fmt.Sprint(v), string(RenderMaskedCopy(nil, mails))} {
			if containsToken(output) || strings.Contains(output, encoded[8:24]) {
				t.Errorf("%s: the secret shows in %s", name, output)
			}
		}
	}
}

func TestMaskedCopyIsReadable(t *testing.T) {
	message, err := mime.Compose(mime.MessageParts{
		Header: []mime.Field{{Name: "To", Value: "kim@x.example"}}, Subject: "100%s done",
		Text:  []string{"Use " + githubToken + " to log in."},
		Files: []mime.File{{Name: "a.txt", Type: "text/plain", Data: []byte("notes")}},
	})
	if err != nil {
		t.Fatal(err)
	}
	mail := mime.Mail{Envelope: mime.Envelope{From: "a@corp.example", To: []mime.Address{"lee@x.example"}}, Message: message}
	actual := string(RenderMaskedCopy(nil, []mime.Mail{mail, mail}))
	for _, expected := range []string{
		"=== message 2 of 2 ===\nEnvelope-From: a@corp.example\nEnvelope-To: lee@x.example\nTo: kim@x.example\nSubject: 100%s done\n",
		"--- body ---\nUse ", " to log in.\n", "--- attachment \"a.txt\" ---\nnotes\n", "a.txt (text/plain, 5 bytes, SHA-256 ",
	} {
		if !strings.Contains(actual, expected) {
			t.Errorf("%q is missing from:\n%s", expected, actual)
		}
	}
}

func escapeAll(format, text string) string {
	var out []byte
	for _, b := range []byte(text) {
		out = fmt.Appendf(out, format, b)
	}
	return string(out)
}

func TestRequestWithSecretIsDenied(t *testing.T) {
	p := mustParsePolicy(t, `allow_hosts: "*"`)
	privateKey := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte(strings.Repeat(tokenBody+"\xfb\xef", 8))}))
	percent, unicode := escapeAll("%%%02X", githubToken), escapeAll(`\u%04x`, githubToken)
	for name, c := range map[string]struct {
		host, target, body string
		expected           Action
	}{
		"clean":                   {"x.example", "/?q=100%+sure\\", `{"a":"%zz\u12"}`, Allow},
		"query":                   {"x.example", "/?key=" + githubToken, "", Deny},
		"path":                    {"x.example", "/" + githubToken, "", Deny},
		"host":                    {githubToken + ".x.example", "/", "", Deny},
		"body":                    {"x.example", "/", "\xff\x00" + githubToken, Deny},
		"percent":                 {"x.example", "/?a=%zz&b=" + percent, "", Deny},
		"form":                    {"x.example", "/", "a=use+" + percent + "+now", Deny},
		"JSON":                    {"x.example", "/", `{"a":"\ud83d\ude00 ` + unicode + `"}`, Deny},
		"wrapped in JSON":         {"x.example", "/", `{"a":"see\n` + githubToken[:20] + `\r\n` + githubToken[20:] + `\nthanks"}`, Deny},
		"after a percent in JSON": {"x.example", "/", `["\t100%` + githubToken + `"]`, Deny},
		"JSON in a form":          {"x.example", "/", "a=" + url.QueryEscape(`{"a":"`+unicode+`"}`), Deny},
		"private key in a form":   {"x.example", "/", "a=" + url.QueryEscape(privateKey), Deny},
		"private key in JSON":     {"x.example", "/", strconv.Quote(privateKey), Deny},
		"usual query":             {"maps.googleapis.com", "/?a=1&key=" + githubToken, "", Allow},
		"beside the usual query":  {"maps.googleapis.com", "/?key=1&q=" + githubToken, "", Deny},
		"look-alike host":         {"notgoogleapis.com", "/?key=" + githubToken, "", Deny},
		"usual form field":        {"slack.com", "/api/chat.postMessage", "text=hi&token=" + githubToken, Allow},
		"form field inside JSON":  {"slack.com", "/api/chat.postMessage", `{"text":"&token=` + githubToken + `"}`, Deny},
		"usual path":              {"api.telegram.org", "/bot-" + githubToken + "/getMe", "", Allow},
		"after the usual path":    {"api.telegram.org", "/bot1/a/" + githubToken, "", Deny},
	} {
		facts := RequestFacts{Request: Request{Host: c.host, Port: 443}, Content: ScanRequest(c.host, c.target, []byte(c.body))}
		v := p.EvaluateRequest(facts)
		if v.Action != c.expected || facts.Content.HasSecret() != (c.expected == Deny) {
			t.Errorf("%s: got %+v", name, v)
		}
		if output, err := json.Marshal(Default().EvaluateRequest(facts)); err != nil || containsToken(string(output)) {
			t.Errorf("%s: the secret shows in %s, %v", name, output, err)
		}
		facts.IsModelAPI = true
		if p.EvaluateRequest(facts).Action != Allow {
			t.Errorf("%s: refused for a model API", name)
		}
	}
}
