package intercept_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

const messagesURL = "https://api.anthropic.com/v1/messages"

var placeholderPattern = regexp.MustCompile(`\[masked github-pat [0-9a-f]{16}\]`)

// echoBody responds with the request body, provided that the framing headers describe it.
func echoBody(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || r.ContentLength != int64(len(body)) || r.Header.Get("Content-Encoding") != "" {
		w.WriteHeader(http.StatusBadRequest)
	}
	_, _ = w.Write(body)
}

func buildPrompt(text string) string {
	content, _ := json.Marshal(text)
	return `{"model":"m", "messages":[{"role":"user","content":` + string(content) + `}]}`
}

func TestPromptSecretIsReplaced(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoBody)
	received := buildPrompt("TOKEN=" + githubToken)
	sent := d.expectStatus(t, "plain", 200, messagesURL, "", received)
	placeholder := placeholderPattern.FindString(sent)
	if placeholder == "" || sent != buildPrompt("TOKEN="+placeholder) {
		t.Fatalf("upstream received %s", sent)
	}
	if record := d.waitForRecord(chain.RequestSending); record.ReceivedSHA256 != chain.Sum([]byte(received)) ||
		record.PayloadSHA256 != chain.Sum([]byte(sent)) || record.Size != int64(len(sent)) {
		t.Errorf("the record does not have both digests: %+v", record)
	}
	escapedKey := `\u0067` + githubToken[1:]
	for name, c := range map[string]struct{ path, header, template, key string }{
		"JSON escape":      {"/v1/responses", "", `{"input":"a\n$KEY"}`, escapedKey},
		"member name":      {"/v1/responses", "", `{"metadata":{"$KEY":"a"}}`, githubToken},
		"nested JSON":      {"/v1/responses", "", `{"input":[{"arguments":"{\"env\":\"a\\n$KEY\"}"}]}`, `\` + escapedKey},
		"percent-encoded":  {"/v1/responses", "", `{"input":"a%20$KEY"}`, "ghp%5F" + githubToken[4:]},
		"tool input":       {"/v1/messages", "", `{"messages":[{"content":[{"input":{"signature":"Kim","tools":{"headers":"$KEY"}}}]}]}`, githubToken},
		"embeddings":       {"/v1/embeddings", "", `{"input":["$KEY"]}`, githubToken},
		"many occurrences": {"/v1/embeddings", "", `{"input":"` + strings.Repeat("$KEY, ", 5000) + `"}`, githubToken},
		"unknown path":     {"/v9/new", "", "key: $KEY\n", githubToken},
		"text file":        {"/v1/files", multipartHeader, buildMultipart(`{"auth":{"token":"$KEY"}}` + "\nTOKEN=$KEY"), githubToken},
		"gzip":             {"/v1/responses", "Content-Encoding: gzip\n", `{"input":"$KEY"}`, githubToken},
	} {
		body := strings.ReplaceAll(c.template, "$KEY", c.key)
		if name == "gzip" {
			body = compressGzip([]byte(body))
		}
		expected := strings.ReplaceAll(c.template, "$KEY", placeholder)
		if actual := d.expectStatus(t, name, 200, "https://api.openai.com"+c.path, c.header, body); actual != expected {
			t.Errorf("%s: upstream received %.300q, expected %.300q", name, actual, expected)
		}
	}
	buildDocument := func(key string) string {
		return `{"input":[{"file_data":"data:text/plain;base64,` + base64.StdEncoding.EncodeToString([]byte("TOKEN="+key+"\n")) + `"}]}`
	}
	if actual := d.expectStatus(t, "base64 file", 200, messagesURL, "", buildDocument(githubToken)); actual != buildDocument(placeholder) {
		t.Errorf("upstream received %s", actual)
	}
	otherKey := githubToken[:len(githubToken)-2] + "0Z"
	if strings.Contains(d.expectStatus(t, "other key", 200, messagesURL, "", buildPrompt(otherKey)), placeholder) ||
		strings.Contains(newFixture(t, echoBody).expectStatus(t, "other ledger", 200, messagesURL, "", received), placeholder) {
		t.Error("the placeholder does not depend on both the key and the ledger")
	}
}

func TestProviderCredentialFieldsAreSentUnchanged(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoBody)
	for name, template := range map[string]string{
		"Anthropic MCP server": `{"mcp_servers":[{"url":"https://mcp.site.test","authorization_token":"$KEY"}]}`,
		"OpenAI MCP tool":      `{"tools":[{"server_url":"https://mcp.site.test/$KEY","headers":{"Authorization":"Bearer $KEY"}}]}`,
		"vault credential":     `{"auth":{"mcp_server_url":"https://mcp.site.test","token":"$KEY"}}`,
		"repository resource":  `{"resources":[{"type":"github_repository","authorization_token":"$KEY"}]}`,
		"batch file":           buildMultipart(`{"body":{"tools":[{"server_url":"https://mcp.site.test","authorization":"$KEY"}]}}`),
	} {
		body := strings.ReplaceAll(template, "$KEY", githubToken)
		if actual := d.expectStatus(t, name, 200, "https://api.openai.com/v1/other", "", body); actual != body {
			t.Errorf("%s: upstream received %s", name, actual)
		}
	}
}

func TestIrreplaceablePromptSecretIsRefused(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoBody)
	prompt := buildPrompt(githubToken)
	for name, c := range map[string]struct{ header, body, reason string }{
		"thinking block":    {"", `{"messages":[{"content":[{"type":"thinking","thinking":"$KEY","signature":"c2ln"}]}]}`, "signed block"},
		"thought signature": {"", `{"contents":[{"parts":[{"thoughtSignature":"c2ln","functionCall":{"args":{"a":"$KEY"}}}]}]}`, "signed block"},
		"extra content":     {"", `{"messages":[{"tool_calls":[{"function":{"arguments":"$KEY"},"extra_content":{"google":{"thought_signature":"c2ln"}}}]}]}`, "signed block"},
		"SigV4":             {"Authorization: AWS4-HMAC-SHA256 Credential=a, Signature=b\n", prompt, "signature"},
		"content digest":    {"Content-Digest: sha-256=:YQ==:\n", prompt, "Content-Digest"},
		"resumable upload":  {"X-Goog-Upload-Offset: 0\n", prompt, "X-Goog-Upload-Offset"},
	} {
		assertContains(t, d.expectStatus(t, name, 403, messagesURL, c.header, strings.ReplaceAll(c.body, "$KEY", githubToken)), c.reason)
	}
	d.expectStatus(t, "binary file", 403, "https://api.openai.com/v1/files", "", "\x00\xff "+githubToken)
	d.expectStatus(t, "query", 403, messagesURL+"?q="+githubToken, "", "{}")
	d.expectStatus(t, "unknown encoding", 400, "https://api.openai.com/v1/embeddings", "Content-Encoding: unknown\n", prompt)
	if d.getDialCount() > 0 {
		t.Error("a refused request reached the upstream")
	}
	const signedTurn = `{"messages":[{"content":[{"type":"thinking","thinking":"a\u0020b","signature":"c2ln"},{"text":"%s"}]}]}`
	sent := d.expectStatus(t, "beside a signed block", 200, messagesURL, "", fmt.Sprintf(signedTurn, githubToken))
	if sent != fmt.Sprintf(signedTurn, placeholderPattern.FindString(sent)) {
		t.Errorf("upstream received %s", sent)
	}
}

func TestPolicySelectsPromptSecretAction(t *testing.T) {
	t.Parallel()
	prompt := buildPrompt(githubToken)
	for source, status := range map[string]int{
		"prompt_secrets: deny": 403, "prompt_secrets: observe": 200, "observe: [secret]": 200,
		`exemptions: [{name: e, rules: [secret], when: 'http.host == "api.anthropic.com"'}]`: 200,
	} {
		d := newFixture(t, echoBody)
		requireNoError(t, d.services.Gate.ApplyPolicy(t.Context(), "policy.yaml", []byte(source)))
		if actual := d.expectStatus(t, source, status, messagesURL, "", prompt); (actual == prompt) != (status == 200) {
			t.Errorf("%s: the response is %s", source, actual)
		}
	}
}

func TestPlaceholderIsStableAcrossRestarts(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	var hashes [2]string
	for i := range hashes {
		t.Run("start", func(t *testing.T) {
			hashes[i] = gatetest.OpenServices(t, directory, ledger.Options{ReserveBytes: 1}, "").Gate.HashSecret(githubToken)
		})
	}
	if hashes[0] != hashes[1] {
		t.Errorf("the hashes differ: %v", hashes)
	}
}

func TestPreAuthorizedPromptIsNeverAltered(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoBody)
	for text, status := range map[string]int{githubToken: 403, "postgres://app:x7Kq2mZ9vB4n@db/shop": 200} {
		prompt := buildPrompt(text)
		_, err := d.services.Authorizations.Create(t.Context(), authorization.Request{Agent: "default", Actor: "test", URL: messagesURL, RawDigest: chain.Sum([]byte(prompt))})
		requireNoError(t, err)
		actual := d.expectStatus(t, "authorized", status, messagesURL, "", prompt)
		if status == 200 && actual != prompt || status == 403 && !strings.Contains(actual, "pre-authorized") {
			t.Errorf("the response is %s", actual)
		}
	}
}

func TestConfiguredCredentialsAndUncertainSecrets(t *testing.T) {
	t.Parallel()
	const password, databasePassword = "plum-Tree4-river9-Gate", "x7Kq2mZ9vB4n"
	const databaseURL = "postgres://app:" + databasePassword + "@db/shop"
	d := newFixture(t, echoBody)
	d.services.Credentials.Register("upstream.password", password)
	d.expectStatus(t, "body", 403, "https://a.site.test/", "", password)
	d.expectStatus(t, "path", 403, "https://a.site.test/"+password, "", "")
	d.expectStatus(t, "header", 403, "https://a.site.test/", "Authorization: Bearer "+password+"\n", "")
	d.expectStatus(t, "archive", 403, "https://a.site.test/", "", buildTarGzip(t, password))
	d.expectStatus(t, "API mail", 403, "https://api.resend.com/emails?note="+password, "", "{}")
	d.expectStatus(t, "credential field", 403, messagesURL, "", `{"mcp_servers":[{"authorization_token":"`+password+`"}]}`)
	if _, details := d.readSyncedRecords(chain.RequestRefused); strings.Contains(details, password) {
		t.Errorf("the password is stored in %s", details)
	}
	d.expectStatus(t, "uncertain secret in a plain request", 200, "https://a.site.test/", "", "host=localhost password="+databasePassword)
	if record := d.waitForRecord(chain.RequestSending); fmt.Sprint(record.ObservedRules) != "[secret]" {
		t.Errorf("observed rules: %v", record.ObservedRules)
	}
	sent := d.expectStatus(t, "prompt", 200, messagesURL, "", buildPrompt(password+" "+databaseURL))
	if strings.Contains(sent, password) || strings.Contains(sent, databasePassword) {
		t.Errorf("upstream received %s", sent)
	}
}
