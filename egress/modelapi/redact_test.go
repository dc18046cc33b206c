package modelapi

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/outseal/outseal/ledger/chain"
)

var testRedactor = Redactor{HashSecret: func(value string) string { return chain.Sum([]byte(value)).String()[:16] }}

func TestRedactReplacesOnlySecret(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	fragments := []string{"a ", "\n\n", "\t", `"`, `\ `, "é ", "😀", "100% ", "%20", "<", "{", " $KEY ", `"$KEY"`}
	placeholder := "[masked github-pat " + testRedactor.HashSecret(fakeToken) + "]"
	for range 300 {
		template := " $KEY "
		for range random.IntN(8) {
			template += fragments[random.IntN(len(fragments))]
		}
		for range 1 + random.IntN(3) {
			quoted, _ := json.Marshal(template)
			template = `{"input":` + string(quoted) + `}`
		}
		actual := testRedactor.Redact("/", []byte(strings.ReplaceAll(template, "$KEY", fakeToken))).Body
		if expected := strings.ReplaceAll(template, "$KEY", placeholder); string(actual) != expected {
			t.Fatalf("got %s, expected %s", actual, expected)
		}
	}
}

func TestRedactPreservesAdjacentVariable(t *testing.T) {
	const template = `{"input":"A=%s\nOTHER_SETTING=1"}`
	key := "sk-ant" + "-api03-" + fakeToken[4:]
	actual := testRedactor.Redact("/", fmt.Appendf(nil, template, key)).Body
	if expected := fmt.Sprintf(template, "[masked anthropic-api-key "+testRedactor.HashSecret(key)+"]"); string(actual) != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func FuzzRedact(f *testing.F) {
	f.Add(`{"a":["\ud83d\ude00` + fakeToken + `",{"signature":"s","data":"YQ=="}]}`)
	f.Add("\uFEFF{\"body\":{}}\n%5C\\u0067" + fakeToken[1:])
	f.Fuzz(func(t *testing.T, body string) {
		if redacted := testRedactor.Redact("/", []byte(body)).Body; redacted != nil && json.Valid([]byte(body)) && !json.Valid(redacted) {
			t.Errorf("%q became invalid JSON: %q", body, redacted)
		}
	})
}

func TestRedactKeepsSourceCode(t *testing.T) {
	const body = `{"input":"pymysql.connect(host=cfg.host, password=cfg.password, database=cfg.db)"}`
	if actual := testRedactor.Redact("/", []byte(body)).Body; actual != nil {
		t.Errorf("the body became %s", actual)
	}
}

func TestRedactFindsEscapedKeyInLongText(t *testing.T) {
	padding := strings.Repeat("A line of text.\n", 100)
	body := encodeJSON(padding + "ghp%5F" + fakeToken[4:] + " \n" + padding)
	if actual := testRedactor.Redact("/", body).Body; !strings.Contains(string(actual), "[masked github-pat") {
		t.Errorf("the body became %s", actual)
	}
}

func TestMaskJSONMasksAdjacentArguments(t *testing.T) {
	for _, value := range []string{`{"argv":["curl","-u","ann:hunter2"]}`, `{"command":"mysql","args":["-h","db","-phunter2"]}`} {
		if actual := new(Sanitizer).MaskJSON([]byte(value)); strings.Contains(string(actual), "hunter2") || !json.Valid(actual) {
			t.Errorf("%s became %s", value, actual)
		}
	}
}

// BenchmarkRedact times the scan that precedes each model request.
func BenchmarkRedact(b *testing.B) {
	for name, paragraph := range map[string]string{
		"prose": "Some \"words\" on a line of a prompt.\n",
		"code":  strings.Repeat("\tif err := parseRequestHeader(lines[index], &options); err != nil {\n", 20) + `printf("%20s\\n\n", name)` + "\n",
	} {
		body := []byte(`{"messages":[{"content":` + string(encodeJSON(strings.Repeat(paragraph, 1<<20/len(paragraph)))) + `}]}`)
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				testRedactor.Redact("/", body)
			}
		})
	}
}
