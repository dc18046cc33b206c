package testenv

import (
	"encoding/json"
	"testing"
)

// A malformed mock response would be recorded as unparsed, and the tests of provenance would check nothing.
func TestModelResponsesAreValidJSON(t *testing.T) {
	arguments := BuildSendArguments("a@x.example", `A "quoted" subject`, "Zürich\n\\")
	for _, path := range []string{"/v1/messages", "/v1/chat/completions", "/v1/responses", "/v1beta/models/m:generateContent"} {
		body, events := BuildModelResponse(path, "call-1", "send_email", arguments)
		AssertContains(t, body, "send_email", "a@x.example")
		for _, text := range append(events, body) {
			if text != "[DONE]" && !json.Valid([]byte(text)) {
				t.Errorf("%s: invalid JSON %s", path, text)
			}
		}
	}
}

func TestEchoSendToolCallUsesLastPendingInstruction(t *testing.T) {
	for request, expected := range map[string]string{
		`["SEND first", "SEND second"]`: "send_email second",
		`["SEND first", "tool_result"]`: "finish {}",
		`["hello"]`:                     "finish {}",
	} {
		if tool, arguments := EchoSendToolCall(request); tool+" "+arguments != expected {
			t.Errorf("%s: call %s %s, expected %s", request, tool, arguments, expected)
		}
	}
}
