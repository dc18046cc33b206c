package capture

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/modelapi"
	"github.com/outseal/outseal/egress/upstream"
	"github.com/outseal/outseal/policy"
)

// causeRemoteTool is the cause for a model request that names a tool server which policy does not allow.
const causeRemoteTool egress.Cause = "remote-tool"

// EvaluateRemoteTools evaluates each tool server in a model API request as a destination, because the provider's calls to it
// bypass Outseal.
func EvaluateRemoteTools(p *policy.Policy, r *gate.ProxyRequest) (refusal egress.Refusal, refused bool) {
	if r.IsWebSocket {
		return evaluateWebSocket(p, r)
	} else if len(r.Request.Body) == 0 {
		return refusal, false
	}
	tools, err := modelapi.FindRemoteTools(r.DecodedBody)
	if err != nil && isFileUpload(r) {
		tools = modelapi.FindRemoteToolsInFile(r.DecodedBody)
	} else if err != nil {
		return egress.Refusal{Cause: egress.BadRequest, Text: "a model request must be one JSON object, so that its tools can be read"}, true
	}
	for _, tool := range tools {
		if text := evaluateRemoteTool(p, r.Caller.Agent, tool); text != "" {
			return egress.Refusal{Cause: causeRemoteTool, Text: text}, true
		}
	}
	return refusal, false
}

// isFileUpload distinguishes an upload from a request in a JSON dialect that only the provider can parse.
func isFileUpload(r *gate.ProxyRequest) bool {
	_, _, generates := modelapi.DetectFormat(r.Request.Method, r.Request.Target)
	return !generates && (strings.HasPrefix(r.Request.Target, "/upload/") || !modelapi.HasObjectPrefix(r.DecodedBody))
}

// evaluateWebSocket requires the host to be listed explicitly, because uninspected frames can name tool servers.
func evaluateWebSocket(p *policy.Policy, r *gate.ProxyRequest) (egress.Refusal, bool) {
	o := r.Request.Origin
	verdict := p.EvaluateRequest(policy.RequestFacts{
		Agent: r.Caller.Agent, Request: policy.Request{Method: r.Request.Method, Host: o.Host, Port: o.Port}, IsWebSocket: true,
	})
	text := fmt.Sprintf("a WebSocket to a model can name remote tool servers, and is not read; use HTTP, or list %s under allow_hosts in the policy file", o.Authority())
	return egress.Refusal{Cause: causeRemoteTool, Text: text}, verdict.Action == policy.Deny
}

func evaluateRemoteTool(p *policy.Policy, agent string, tool modelapi.RemoteTool) string {
	// A connector has no address, so its id is used as the host.
	origin, _, target, err := upstream.ParseURL(strings.TrimSpace(tool.URL))
	if tool.URL == "" {
		origin, err = upstream.ParseOrigin(true, tool.ID)
	}
	if err != nil {
		return "the request names a remote tool server whose address cannot be read"
	}
	path, _, _ := strings.Cut(target, "?")
	verdict := p.EvaluateRequest(policy.RequestFacts{
		Agent: agent, Request: policy.Request{Method: http.MethodPost, Host: origin.Host, Port: origin.Port, Path: path},
	})
	for _, rule := range verdict.Rules {
		if !rule.Observed && verdict.Action == policy.Deny {
			return fmt.Sprintf("rule %s denies the remote tool server %s, which the provider would call out of Outseal's sight; "+
				"allow_hosts in the policy file lists those that may be used", rule.Name, origin.Authority())
		}
	}
	return ""
}
