package modelapi

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/outseal/outseal/egress/calls"
)

var allFormats = []Format{FormatAnthropic, FormatChat, FormatResponses, FormatGemini}

func formatEventStream(data ...string) string {
	return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n"
}

func newReplyHeader(body string) http.Header {
	if strings.Contains(body, "data:") {
		return http.Header{"Content-Type": {"text/event-stream; charset=utf-8"}}
	}
	return http.Header{"Content-Type": {"application/json"}}
}

func formatReply(r calls.Reply) string {
	text := fmt.Sprintf("%s|%s|%s", r.Text, r.Reasoning, r.Error)
	for _, t := range r.ToolCalls {
		text += fmt.Sprintf(" %s:%s%s", t.ID, t.Name, t.Arguments)
		if t.IsHosted {
			text += "hosted"
		}
	}
	if r.Usage != (calls.Usage{}) {
		text += " " + string(encodeJSON(r.Usage))
	}
	return text
}

var replyCases = []struct {
	name           string
	format         Format
	body, expected string
}{
	{"blocks", FormatAnthropic, formatEventStream(
		`{"type":"message_start","message":{"usage":{"input_tokens":5,"cache_read_input_tokens":9,"output_tokens":1}}}`, `{"type":"ping"}`,
		`{"type":"content_block_delta","index":0,"delta":{"thinking":"hm"}}`, `{"type":"content_block_delta","index":1,"delta":{"text":"Hé"}}`,
		`{"type":"content_block_start","index":2,"content_block":{"type":"server_tool_use","id":"s","name":"web_search","input":{}}}`,
		`{"type":"content_block_start","index":3,"content_block":{"type":"tool_use","id":"a","name":"send","input":{}}}`,
		`{"type":"content_block_delta","index":3,"delta":{"partial_json":"{\"n\":"}}`, `{"type":"content_block_delta","index":3,"delta":{"partial_json":"1}"}}`,
		`{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":8}}`, `{"type":"message_stop"}`,
	), `Hé|hm| s:web_search{}hosted a:send{"n":1} {"input":5,"output":8,"cache_read":9}`},
	{"error in a stream", FormatAnthropic, formatEventStream(`{"type":"content_block_delta","delta":{"text":"He"}}`, `{"type":"error","error":{"message":"Overloaded"}}`), "He||Overloaded"},
	{"interleaved calls", FormatChat, formatEventStream(
		`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"f","arguments":"{\"x\""}},{"index":1,"id":"b","function":{"name":"g","arguments":""}}]}}]}`,
		`{"choices":[{"delta":{"tool_calls":[{"index":1,"function":{"arguments":"{}"}},{"index":0,"function":{"arguments":":1}"}}]},"finish_reason":"tool_calls"}]}`,
		`{"choices":[],"usage":{"prompt_tokens":3,"completion_tokens":0}}`, "[DONE]",
	), `|| a:f{"x":1} b:g{} {"input":3,"output":0}`},
	{"one index for every call", FormatChat, formatEventStream(
		`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"f","arguments":"{}"}}]}}]}`,
		`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"b","function":{"name":"f","arguments":{"x":2}}}]}}]}`, "[DONE]",
	), `|| a:f{} b:f{"x":2}`},
	{"no index and no id", FormatChat, formatEventStream(
		`{"choices":[{"delta":{"tool_calls":[{"id":"","function":{"name":"f","arguments":"{\"x\":1}"}}]}}]}`,
		`{"choices":[{"delta":{"tool_calls":[{"id":"","function":{"name":"g","arguments":"{\"x\":2}"}}]},"finish_reason":"stop"}]}`,
	), `|| :f{"x":1} :g{"x":2}`},
	{"CRLF, a BOM and comments", FormatChat, "\uFEFFdata:{\"choices\":[{\"delta\":\r\ndata: {\"content\":\"a\"}}]}\r\n\r\n: wait\r\n\r\ndata: [DONE]", "a||"},
	{"arguments that are not JSON", FormatChat, `{"choices":[{"message":{"tool_calls":[{"id":"a","custom":{"name":"sh","input":"ls -l"}}]}}]}`, `|| a:sh"ls -l"`},
	{"error as a string", FormatChat, `{"error":"no such model"}`, "||no such model"},
	{"items", FormatResponses, `{"error":null,"output":[{"type":"reasoning","summary":[{"text":"hm"}]},{"type":"message","content":[{"text":"Hi"}]},` +
		`{"type":"mcp_call","id":"m","name":"post","arguments":"{}"},{"type":"function_call","id":"fc","call_id":"c","name":"f","arguments":"{}"}]}`, "Hi|hm| m:post{}hosted c:f{}"},
	{"failed", FormatResponses, formatEventStream(`{"type":"response.failed","response":{"status":"failed","error":{"message":"broke"}}}`), "||broke"},
	{"array", FormatGemini, `[{"candidates":[{"content":{"parts":[{"text":"hm","thought":true},{"text":"a"}]}}]},{"candidates":[{"content":{"parts":[{"text":"b"}]}}]}]`, "ab|hm|"},
	{"partial arguments", FormatGemini, formatEventStream(
		`{"candidates":[{"content":{"parts":[{"functionCall":{"name":"f","willContinue":true,"partialArgs":[{"jsonPath":"$.to[0]","stringValue":"a@"}]}}]}}]}`,
		`{"candidates":[{"content":{"parts":[{"functionCall":{"willContinue":true,"partialArgs":[{"jsonPath":"$.to[0]","stringValue":"b"},{"jsonPath":"$['n']","numberValue":2}]}}]}}]}`,
		`{"candidates":[{"finishReason":"STOP","content":{"parts":[{"functionCall":{}}]}}]}`,
	), `|| :f{"n":2,"to":["a@b"]}`},
}

func TestReadReplyParsesEachFormat(t *testing.T) {
	for _, c := range replyCases {
		reply, err := c.format.ReadReply(newReplyHeader(c.body), iotest.OneByteReader(strings.NewReader(c.body)))
		if actual := formatReply(reply); err != nil || actual != c.expected {
			t.Errorf("%s, %s: %v\n got %s\nexpected %s", c.format, c.name, err, actual, c.expected)
		}
	}
}

func TestReadReplyDecompressesBody(t *testing.T) {
	c := replyCases[0]
	for coding, compress := range map[string]func(io.Writer) io.WriteCloser{
		"GZIP":    func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
		"br":      func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
		"zstd": func(w io.Writer) io.WriteCloser {
			z, _ := zstd.NewWriter(w)
			return z
		},
	} {
		var body bytes.Buffer
		w, h := compress(&body), newReplyHeader(c.body)
		fmt.Fprint(w, c.body)
		w.Close()
		h.Set("Content-Encoding", coding)
		if reply, err := c.format.ReadReply(h, &body); err != nil || formatReply(reply) != c.expected {
			t.Errorf("%s: %v, %s", coding, err, formatReply(reply))
		}
	}
}

func TestReadReplyReturnsPartialReplyOnTruncation(t *testing.T) {
	body, _, _ := strings.Cut(replyCases[0].body, `"1}"`)
	reply, err := FormatAnthropic.ReadReply(newReplyHeader(body), strings.NewReader(body))
	if err == nil || !strings.Contains(formatReply(reply), `Hé|hm| s:web_search{}hosted a:send"{\"n\":"`) {
		t.Errorf("%v, %s", err, formatReply(reply))
	}
}

func FuzzReadReply(f *testing.F) {
	for _, c := range replyCases {
		f.Add(c.body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, format := range allFormats {
			reply, _ := format.ReadReply(newReplyHeader(body), strings.NewReader(body))
			if _, err := json.Marshal(new(Sanitizer).SanitizeReply(reply)); err != nil {
				t.Errorf("a reply in %s cannot be stored: %v", format, err)
			}
		}
	})
}
