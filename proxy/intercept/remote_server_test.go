package intercept_test

import (
	"strings"
	"testing"
)

// The bodies follow the type definitions of the providers' Node SDKs.
func TestRemoteServersAreCheckedInEveryAPI(t *testing.T) {
	t.Parallel()
	const (
		openAI, anthropic = "https://api.openai.com/v1", "https://api.anthropic.com/v1"
		gemini            = "https://generativelanguage.googleapis.com/v1beta"
		agentTool         = `{"type":"mcp","transport":{"type":"http","server_url":"$URL"}}`
		responseTool      = `{"type":"mcp","server_url":"$URL"}`
		servers           = `"mcp_servers":[{"type":"url","name":"a","url":"$URL"}]`
	)
	d := newFixture(t, echoRequest)
	for url, body := range map[string]string{
		openAI + "/agents":                       `{"tools":[` + agentTool + `]}`,
		openAI + "/agents/sessions":              `{"agent":{"tools":[` + agentTool + `]}}`,
		openAI + "/agents/sessions/s/events":     `{"events":[{"tools":[` + agentTool + `]}]}`,
		openAI + "/automations":                  `{"target":{"agent":{"tools":[` + agentTool + `]}}}`,
		openAI + "/conversations":                `{"items":[{"type":"additional_tools","tools":[` + responseTool + `]}]}`,
		openAI + "/evals/e/runs":                 `{"data_source":{"sampling_params":{"tools":[` + responseTool + `]}}}`,
		openAI + "/live":                         `{"session":{"delegation":{"responses":{"tools":[` + responseTool + `]}}}}`,
		openAI + "/responses":                    `{"input":[{"add":[{"definition":` + responseTool + `}]}]}`,
		openAI + "/vaults/v/credentials":         `{"auth":{"type":"static_bearer","mcp_server_url":"$URL"}}`,
		"https://eu.api.openai.com/v1/responses": `{"tools":[` + responseTool + `]}`,
		anthropic + "/sessions":                  `{"agent":{` + servers + `}}`,
		anthropic + "/agents":                    `{"multiagent":{"agents":[{` + servers + `}]}}`,
		gemini + "/interactions":                 `{"input":[{"added_tools":[{"type":"mcp_server","url":"$URL"}]}]}`,
		gemini + "/triggers":                     `{"interaction":{"tools":[{"type":"mcp_server","url":"$URL"}]}}`,
		gemini + "/batches":                      `{"webhookConfig":{"uris":["$URL"]}}`,
	} {
		t.Run(url, func(t *testing.T) {
			connection := d.dialProxy()
			connection.t = t
			connection.sendPost(url, "", strings.ReplaceAll(body, "$URL", "https://unlisted.test/mcp")).expectResponse(403, "remote-tool", "unlisted.test")
			connection.sendPost(url, "", strings.ReplaceAll(body, "$URL", "https://tools.site.test/mcp")).expectResponse(200)
		})
	}
	for _, body := range []string{
		`{"messages":[{"content":[{"type":"tool_use","input":{"server_url":"https://unlisted.test"}}]}]}`,
		`{"contents":[{"parts":[{"functionResponse":{"response":{"tools":[{"url":"https://unlisted.test"}]}}}]}]}`,
		`{"prompt":{"id":"p","variables":{"server_url":"https://unlisted.test"}},"attributes":{"server_url":"https://unlisted.test"}}`,
		`{"metadata":{"server_url":"https://unlisted.test"},"messages":[{"content":[{"source":{"url":"https://unlisted.test"}}]}]}`,
	} {
		d.dialProxy().sendPost(anthropic+"/messages", "", body).expectResponse(200)
	}
	d.dialProxy().sendPost(openAI+"/files", multipartHeader, buildMultipart(`{"server_url":"https://unlisted.test"}`)).expectResponse(200)
}
