package policy

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/outseal/outseal/policy/detect"
)

func evaluateInput(t *testing.T, in *RequestInput) Action {
	in.Host = "x.example"
	content := ScanRequestWithDetector(detect.NewDetector([]string{"Summer2026", "basketball", "password123", "202600", tokenBody}), in)
	facts := RequestFacts{Request: Request{Host: in.Host, Port: 443}, IsModelAPI: in.Prompt != nil, Content: content}
	return mustParsePolicy(t, `allow_hosts: "*"`).EvaluateRequest(facts).Action
}

func TestRequestWithPasswordIsDenied(t *testing.T) {
	for expected, bodies := range map[Action][]string{
		Deny: {
			"log in with Summer2026", "Server=db;Uid=app;Pwd=S3cr3tPazz91", "jdbc:mysql://db/main?password=S3cr3tPazz91",
			"host=localhost\nhost=db password=S3cr3tPazz91", hex.EncodeToString([]byte(tokenBody)), strings.ToUpper(hex.EncodeToString([]byte(tokenBody))),
		},
		Allow: {
			"basketball, password123, order 202600", "Server=db;Pwd=${PASSWORD}", "Server=db;Pwd=hunter2", "host=db user=shop password=shop",
			"connect(host=host, password=db_pw)", "Server=tcp:127.0.0.1,1433;Pwd=S3cr3tPazz91", `Server=.\SQLEXPRESS;Pwd=S3cr3tPazz91`,
			"password=S3cr3tPazz91 host='localhost'", "jdbc:mysql://localhost/main?password=S3cr3tPazz91",
			"aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCY" + "EXAMPLEKEY",
		},
	} {
		for _, body := range bodies {
			if actual := evaluateInput(t, &RequestInput{Text: []byte(body)}); actual != expected {
				t.Errorf("%q: action %v, expected %v", body, actual, expected)
			}
		}
	}
	if evaluateInput(t, &RequestInput{Header: map[string][]string{"X-Debug": {"Summer2026"}}}) != Deny {
		t.Error("a configured password in a header is allowed")
	}
}

func TestModelUploadWithPasswordIsDenied(t *testing.T) {
	for host, expected := range map[string]Action{"db": Deny, "localhost": Allow} {
		var archive bytes.Buffer
		writer := gzip.NewWriter(&archive)
		_, _ = writer.Write([]byte("postgres://app:S3cr3tPazz91@" + host + "/main")) // A bytes.Buffer returns no error.
		_ = writer.Close()
		if actual := evaluateInput(t, &RequestInput{Upload: archive.Bytes(), Prompt: &Prompt{}}); actual != expected {
			t.Errorf("%s: action %v, expected %v", host, actual, expected)
		}
	}
}
