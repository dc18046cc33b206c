package mailapi_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/outseal/outseal/mime/mailapi"
)

const (
	gmailAPI       = "https://gmail.googleapis.com/gmail/v1/users/me"
	gmailUploadURL = "https://gmail.googleapis.com/upload/gmail/v1/users/me/messages/send"
	graphAPI       = "https://graph.microsoft.com/v1.0"
	sesAPI         = "https://email.eu-west-1.amazonaws.com"
	sendgridAPI    = "https://api.sendgrid.com/v3"
	mailgunAPI     = "https://api.mailgun.net/v3/corp.example"
	postmarkAPI    = "https://api.postmarkapp.com"
	resendAPI      = "https://api.resend.com"
	brevoAPI       = "https://api.brevo.com/v3"
	agentmailAPI   = "https://api.agentmail.to/v0/inboxes/agent%40corp.example"

	formHeader    = "Content-Type: application/x-www-form-urlencoded"
	sampleMessage = "From: agent@corp.example\r\nTo: a@x.test\r\nBcc: b@x.test\r\nSubject: s\r\n\r\nhello\r\n"
)

// newRequest builds a request from "METHOD URL". The content type of body is JSON unless headers overrides it.
func newRequest(line, body string, headers ...string) mailapi.Request {
	method, target, _ := strings.Cut(line, " ")
	u, err := url.Parse(target)
	if err != nil {
		panic(err)
	}
	h := http.Header{}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		h.Add(name, value)
	}
	if body != "" && h["Content-Type"] == nil {
		h.Set("Content-Type", "application/json")
	}
	return mailapi.Request{Method: method, URL: u, Header: h, Body: []byte(body)}
}

func newPostRequest(target, body string, headers ...string) mailapi.Request {
	return newRequest("POST "+target, body, headers...)
}

func mustParse(t testing.TB, req mailapi.Request) mailapi.Call {
	t.Helper()
	call, err := mailapi.LookupByHost(req.URL.Host).Parse(req)
	if err != nil {
		t.Fatal(err)
	}
	return call
}

func encodeBase64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func compressGzip(s string) string {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	_, _ = w.Write([]byte(s))
	_ = w.Close()
	return b.String()
}

// buildMultipart joins parts with the boundary "B".
func buildMultipart(parts ...string) string {
	return "--B\r\n" + strings.Join(parts, "\r\n--B\r\n") + "\r\n--B--\r\n"
}

func newFormDataRequest(target string, parts ...string) mailapi.Request {
	return newPostRequest(target, buildMultipart(parts...), "Content-Type: multipart/form-data; boundary=B")
}

func buildFormField(name, value string) string {
	return "Content-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + value
}

func newGmailBatchRequest(requests ...string) mailapi.Request {
	parts := make([]string, len(requests))
	for i, r := range requests {
		parts[i] = fmt.Sprintf("Content-Type: application/http\r\nContent-ID: <item %d>\r\n\r\n%s", i, r)
	}
	return newPostRequest("https://www.googleapis.com/batch/gmail/v1", buildMultipart(parts...), "Content-Type: multipart/mixed; boundary=B")
}

func buildGmailBatchItem(raw string, headers ...string) string {
	return "POST /gmail/v1/users/me/messages/send HTTP/1.1\r\nContent-Type: application/json\r\n" +
		strings.Join(append(headers, "", `{"raw":"`+encodeBase64(raw)+`"}`), "\r\n")
}

func joinTexts(call mailapi.Call) string {
	var b strings.Builder
	for _, mail := range call.Mails {
		for _, text := range mail.Message.Texts {
			b.WriteString(text.Content + "\n")
		}
	}
	return b.String()
}

func joinProblems(call mailapi.Call) string {
	var b strings.Builder
	for _, mail := range call.Mails {
		for _, p := range mail.Message.Unreadable {
			b.WriteString(p.Location + " " + p.Reason + "\n")
		}
	}
	return b.String()
}

// expectedSend describes a KindSend call.
type expectedSend struct {
	// recipients lists each mail's envelope recipients, with " | " between mails. Empty is not checked.
	recipients string
	// text is a substring of some scanned text.
	text string
	// problem is a substring of some problem. If it is empty, no problem is expected.
	problem string
}

func (expected expectedSend) assertMatches(t *testing.T, call mailapi.Call) {
	t.Helper()
	if call.Kind != mailapi.KindSend || len(call.Mails) == 0 {
		t.Fatalf("kind %v with %d mails, expected a send", call.Kind, len(call.Mails))
	}
	var envelopes []string
	for _, mail := range call.Mails {
		envelopes = append(envelopes, strings.Trim(fmt.Sprint(mail.Envelope.To), "[]"))
	}
	if actual := strings.Join(envelopes, " | "); expected.recipients != "" && actual != expected.recipients {
		t.Errorf("recipients %q, expected %q", actual, expected.recipients)
	}
	if actual := joinTexts(call); !strings.Contains(actual, expected.text) {
		t.Errorf("text lacks %q:\n%s", expected.text, actual)
	}
	actual := joinProblems(call)
	if !strings.Contains(actual, expected.problem) || expected.problem == "" && actual != "" {
		t.Errorf("problems %q, expected %q", actual, expected.problem)
	}
	// The template must be the only problem, so that trusting it is sufficient.
	for line := range strings.Lines(actual) {
		if strings.HasPrefix(expected.problem, "template ") && !strings.HasPrefix(line, expected.problem) {
			t.Errorf("problem beside the template: %s", line)
		}
	}
}
