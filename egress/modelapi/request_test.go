package modelapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/outseal/outseal/egress/calls"
)

// fakeToken has the format of a GitHub token.
var fakeToken = "ghp" + "_" + "k7Qz2mWx9RtB4vLn8YcD3hJf6PsA1eUg5NoZ"

// conversationBodies each have a prompt, reasoning, two tool calls, and their results, reversed if the format has call IDs.
var conversationBodies = map[Format]string{
	FormatAnthropic: `{"model":"m","system":[{"type":"text","text":"S"}],"messages":[{"role":"user","content":"U"},` +
		`{"role":"assistant","content":[{"type":"redacted_thinking","data":"musing"}]},` +
		`{"role":"assistant","content":[{"type":"thinking","thinking":"musing"},{"type":"tool_use","id":"a","name":"f","input":{"n":1}},{"type":"tool_use","id":"b","name":"f","input":{"n":2}}]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"b","content":[{"type":"text","text":"two"}]},{"type":"tool_result","tool_use_id":"a","content":"one"}]}]}`,
	FormatChat: `{"model":"m","messages":[{"role":"developer","content":"S"},{"role":"user","content":[{"type":"text","text":"U"}]},` +
		`{"role":"assistant","reasoning_content":"musing","tool_calls":[{"id":"a","function":{"name":"f","arguments":"{\"n\":1}"}},{"id":"b","function":{"name":"f","arguments":"{\"n\":2}"}}]},` +
		`{"role":"tool","tool_call_id":"b","content":"two"},{"role":"tool","tool_call_id":"a","content":"one"}]}`,
	FormatResponses: `{"model":"m","instructions":"S","input":[{"role":"user","content":"U"},{"type":"reasoning","id":"rs_1","encrypted_content":"musing"},` +
		`{"type":"function_call","id":"fc_1","call_id":"a","name":"f","arguments":"{\"n\":1}"},{"type":"function_call","id":"fc_2","call_id":"b","name":"f","arguments":"{\"n\":2}"},` +
		`{"type":"function_call_output","call_id":"b","output":"two"},{"type":"function_call_output","call_id":"a","output":"one"}]}`,
	FormatGemini: `{"system_instruction":{"parts":[{"text":"S"}]},"contents":[{"parts":{"text":"U"}},` +
		`{"role":"model","parts":[{"text":"musing","thought":true},{"functionCall":{"name":"f","args":{"n":1}},"thoughtSignature":"musing"},{"functionCall":{"name":"f","args":{"n":2}}}]},` +
		`{"role":"user","parts":[{"functionResponse":{"name":"f","response":"one"}},{"function_response":{"name":"f","response":"two"}}]}]}`,
}

func readSanitizedSegments(t *testing.T, c *Sanitizer, f Format, body string) []calls.Segment {
	t.Helper()
	r, err := f.ReadRequest([]byte(body))
	if err != nil {
		t.Fatal(err)
	}
	for i, piece := range r.Segments {
		r.Segments[i] = c.SanitizeSegment(piece)
	}
	return r.Segments
}

func TestDetectFormatMatchesPathSuffix(t *testing.T) {
	for target, expected := range map[string]string{
		"/v1/messages?beta=true": "anthropic-messages ", "/anthropic/v1//%6Dessages/": "anthropic-messages ",
		"/v1/projects/p/locations/l/publishers/anthropic/models/c:streamRawPredict": "anthropic-messages c",
		"/openai/deployments/d/chat/completions?api-version=1":                      "openai-chat ",
		"/v1/responses": "openai-responses ", "/v1beta/models/g:streamGenerateContent?alt=sse": "gemini g",
		"/v1/messages/count_tokens": " ", "/v1/threads/t/messages": " ", "/v1/embeddings": " ",
	} {
		if f, model, _ := DetectFormat(http.MethodPost, target); string(f)+" "+model != expected {
			t.Errorf("%s: got %q and %q", target, f, model)
		}
	}
}

func TestToolResultsArePairedWithCalls(t *testing.T) {
	for f, body := range conversationBodies {
		var actual []string
		for _, p := range f.ParseContextEntries(readSanitizedSegments(t, new(Sanitizer), f, body)) {
			if p.ToolCall == nil {
				actual = append(actual, fmt.Sprintf("%s:%s%s", p.Role, strings.Trim(p.Text, `"`), string(p.SourceCall.Arguments)))
			}
		}
		slices.Sort(actual)
		if fmt.Sprint(actual) != `[system:S tool:one{"n":1} tool:two{"n":2} user:U]` {
			t.Errorf("%s: %v", f, actual)
		}
	}
}

func TestReasoningRemovalKeepsReplayValid(t *testing.T) {
	for f, body := range conversationBodies {
		if kept, _ := f.BuildReplayBody(readSanitizedSegments(t, &Sanitizer{KeepReasoning: true}, f, body), ""); string(kept) != body {
			t.Errorf("%s, with reasoning kept: %s", f, kept)
		}
		replayed, _ := f.BuildReplayBody(readSanitizedSegments(t, new(Sanitizer), f, body), "")
		// Providers reject an empty turn, an item ID without its reasoning, and an unsigned call.
		for _, forbidden := range []string{"musing", "[]", "fc_"} {
			if strings.Contains(string(replayed), forbidden) {
				t.Errorf("%s has %s: %s", f, forbidden, replayed)
			}
		}
		if f == FormatGemini && !strings.Contains(string(replayed), `{"n":1}},"thoughtSignature":"`+placeholderSignature) {
			t.Errorf("no placeholder signature: %s", replayed)
		}
	}
}

func TestSanitizerMasksEscapedSecrets(t *testing.T) {
	inner := string(encodeJSON(jsonObject{"env": encodeJSON("KEY:\n" + fakeToken)}))
	for _, value := range []string{
		string(encodeJSON(fakeToken)), `"\u0067` + fakeToken[1:] + `"`, `{"` + fakeToken + `":1}`,
		string(encodeJSON(inner)), string(encodeJSON(string(encodeJSON([]string{inner})))),
		string(encodeJSON("The file says " + inner)), string(encodeJSON(strings.TrimSuffix(inner, `"}`))),
	} {
		c := new(Sanitizer)
		pieces := readSanitizedSegments(t, c, FormatChat, `{"messages":[{"content":`+value+`}]}`)
		if actual := assembleBody(pieces); strings.Contains(string(actual), fakeToken[4:]) || !json.Valid(actual) || !pieces[0].IsMasked {
			t.Errorf("%s became %s", value, actual)
		}
	}
}

func TestSanitizerMasksPasswordsAndURLTokens(t *testing.T) {
	for _, value := range []string{`"db password: hunter2pass9"`, `{"password":"hunter2pass9"}`, `"{\"password\": \"hunter2pass9\"}"`, `"postgres://app:hunter2pass9@db"`,
		`"open https://a.example/reset/hunter2pass9x7 now"`} {
		c := new(Sanitizer)
		if actual := c.MaskJSON([]byte(value)); strings.Contains(string(actual), "hunter2") || !json.Valid(actual) {
			t.Errorf("%s became %s", value, actual)
		}
	}
}

var toolServerCases = map[string]string{
	`{"mcp_servers":[{"url":"https://a.example/login?k=login","authorization_token":"login"}]}`:                            "https://a.example",
	`{"tools":[{"type":"mcp","server_url":"https://u:login@a.example:8443","headers":{"X":"login"}}]}`:                     "https://a.example:8443",
	`{"tools":[{"type":"mcp","connector_id":"connector_gmail","authorization":"login"}]}`:                                  "connector_gmail",
	`{"tools":[{"type":"mcp_server","url":"https://a.example/login"}]}`:                                                    "https://a.example",
	`{"tools":[{"mcp_servers":[{"streamable_http_transport":{"url":"https://a.example"}}]}]}`:                              "https://a.example",
	`{"tools":[{"retrieval":{"externalApi":{"endpoint":"https://a.example","authConfig":{"oidc":{"idToken":"login"}}}}}]}`: "https://a.example",
	`{"tools":[{"type":"shell","environment":{"network_policy":{"domain_secrets":[{"value":"login"}]}}}]}`:                 "",
	`{"tools":[{"name":"get","input_schema":{"properties":{"url":"x"}}}],"messages":[{"url":"https://a.example"}]}`:        "",
}

func TestRemoteToolsAreFoundAndCredentialsMasked(t *testing.T) {
	names := func(tools []RemoteTool) (text string) {
		for _, tool := range tools {
			text += tool.Name()
		}
		return text
	}
	for body, expected := range toolServerCases {
		if tools, err := FindRemoteTools([]byte(body)); err != nil || names(tools) != expected {
			t.Errorf("%s: %v, %v", body, tools, err)
		}
		if actual := names(FindRemoteToolsInFile([]byte("--part\r\n\r\n{\"custom_id\":\"1\",\"body\":" + body + "}\r\n--part--"))); actual != expected {
			t.Errorf("in a batch, %s: %s", body, actual)
		}
		if kept := assembleBody(readSanitizedSegments(t, new(Sanitizer), FormatResponses, body)); strings.Contains(string(kept), "login") {
			t.Errorf("kept %s", kept)
		}
	}
}

func TestReplayOmitsHostedTools(t *testing.T) {
	for body, expected := range map[string]string{
		`{"model":"a","tools":[{"type":"web_search"}],"tool_choice":"required","conversation":"c"}`: `{"model":"b"}`,
		`{"tools":[{"type":"web_fetch_1"},{"name":"f"}],"tool_choice":"any","mcp_servers":[]}`:      `{"tools":[{"name":"f"}],"tool_choice":"any"}`,
	} {
		if actual, removed := FormatResponses.BuildReplayBody(readSanitizedSegments(t, new(Sanitizer), FormatResponses, body), "b"); string(actual) != expected || len(removed) != 2 {
			t.Errorf("%s became %s, without %v", body, actual, removed)
		}
	}
}

func TestBuildEndpointURLAppendsFormatPath(t *testing.T) {
	for _, c := range []struct {
		format         Format
		base, expected string
	}{
		{FormatAnthropic, "", "/v1/messages"}, {FormatChat, "/api/v1/", "/api/v1/chat/completions"},
		{FormatResponses, "/x/responses?v=1", "/x/responses?v=1"}, {FormatGemini, "/", "/v1beta/models/g:generateContent"},
	} {
		base, err := url.Parse("https://llm.example" + c.base)
		if actual := c.format.BuildEndpointURL(base, "g").String(); err != nil || actual != "https://llm.example"+c.expected {
			t.Errorf("%s at %q: %s", c.format, c.base, actual)
		}
	}
}

func FuzzReadRequest(f *testing.F) {
	for _, body := range conversationBodies {
		f.Add(body)
	}
	for body := range toolServerCases {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		if _, err := FindRemoteTools([]byte(body)); err != nil {
			return
		}
		for _, format := range allFormats {
			pieces := readSanitizedSegments(t, new(Sanitizer), format, body)
			format.ParseContextEntries(pieces)
			if _, err := json.Marshal(pieces); err != nil {
				t.Errorf("a request in %s cannot be stored: %v", format, err)
			}
			if replayed, _ := format.BuildReplayBody(pieces, "m"); !json.Valid(replayed) {
				t.Errorf("%s replays %s", format, replayed)
			}
		}
	})
}

// BenchmarkFindRemoteTools measures the scan that blocks each request.
func BenchmarkFindRemoteTools(b *testing.B) {
	body := []byte(`{"messages":[{"content":"` + strings.Repeat(`Some \"words\" on a line of a prompt.\n`, 1<<20/39) + `"}]}`)
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		if _, err := FindRemoteTools(body); err != nil {
			b.Fatal(err)
		}
	}
}
