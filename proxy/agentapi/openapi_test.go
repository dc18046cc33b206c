package agentapi

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/runs"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/proxy/agentauth"
	"github.com/outseal/outseal/proxy/openapitest"
)

var bodyTypes = map[string]openapitest.BodyTypes{
	"POST /v1/authorizations":             openapitest.NewBodyTypes[authorizationRequest, authorization.Receipt](),
	"GET /v1/messages/{id}":               openapitest.NewResponseBodyTypes[messageStatus](),
	"DELETE /v1/messages/{id}":            openapitest.NewResponseBodyTypes[messageStatus](),
	"POST /v1/approvals":                  openapitest.NewBodyTypes[approvalRequest, approvalStatus](),
	"GET /v1/approvals/{id}":              openapitest.NewResponseBodyTypes[approvalStatus](),
	"DELETE /v1/approvals/{id}":           openapitest.NewResponseBodyTypes[approvalStatus](),
	"POST /v1/approvals/{id}/carried-out": openapitest.NewBodyTypes[executionReport, approvalStatus](),
	"POST /v1/events":                     openapitest.NewBodyTypes[eventRequest, eventReceipt](),
	"POST /v1/inbound":                    openapitest.NewBodyTypes[inboundRequest, inboundReceipt](),
	"POST /v1/runs":                       openapitest.NewBodyTypes[runRequest, runs.StartResponse](),
	"POST /v1/runs/{id}/renew":            openapitest.NewResponseBodyTypes[runStatus](),
	"POST /v1/runs/{id}/end":              openapitest.NewBodyTypes[runs.Outcome, runStatus](),
}

// Each handler is called with the document's example, as each kind of caller.
func TestAgentAPIMatchesOpenAPIDocument(t *testing.T) {
	requireNoError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	operations := openapitest.CheckDocument(t, "../../docs/agent-api.yaml", bodyTypes)
	services := gatetest.OpenServices(t, t.TempDir(), ledger.Options{}, "")
	token, digest := agentauth.NewToken()
	api := &API{
		Ledger: services.Ledger, Credentials: services.Credentials, Events: services.Events, Spool: services.Spool,
		Authorizations: services.Authorizations, Approvals: services.Approvals, Inbound: services.Inbound,
		Agents: agentauth.NewAgentRegistry(nil, []agentauth.Account{{Name: "ci", TokenSHA256: digest}}), Log: slog.Default(),
	}
	var err error
	api.Agents.Runs, err = runs.NewManager(services.Ledger, services.Credentials, services.Events)
	requireNoError(err)

	// createResource creates the resource for the {id} in path, and returns its ID.
	createResource := func(path string) string {
		caller := egress.Caller{Agent: egress.DefaultAgent}
		switch strings.Split(path, "/")[2] {
		case "messages":
			mail, err := services.Gate.SubmitMail(t.Context(), gate.Submission{
				Caller: caller, Envelope: mime.Envelope{From: "bot@corp.example", To: []mime.Address{"sam@stranger.example"}},
				Body: strings.NewReader("Subject: " + ledger.NewID().String() + "\r\n\r\nHello.\r\n"),
			})
			requireNoError(err)
			return mail.ID.String()
		case "runs":
			run, err := api.Agents.Runs.StartRun(t.Context(), runs.StartRequest{Agent: caller.Agent, Actor: "integration:ci"})
			requireNoError(err)
			return run.ID.String()
		}
		it, err := services.Approvals.RequestApproval(t.Context(), caller, approval.Request{Summary: "Deploy"})
		requireNoError(err)
		if strings.HasSuffix(path, "carried-out") {
			_, err = services.Approvals.ApplyDecision(t.Context(), approval.Decision{ID: it.ID, Action: approval.ActionApprove, Reviewer: egress.Reviewer{Name: "ana"}})
			requireNoError(err)
		}
		return it.ID.String()
	}
	if len(routes) != len(operations) {
		t.Fatalf("%d calls are served, and %d described", len(routes), len(operations))
	}
	for pattern, operation := range operations {
		for role, token := range map[string]string{"agent": "", "integration": token} {
			method, path, _ := strings.Cut(pattern, " ")
			r := httptest.NewRequestWithContext(t.Context(), method, strings.Replace(path, "{id}", createResource(path), 1), strings.NewReader(operation.Example()))
			r.RemoteAddr, r.Header = "127.0.0.1:1", http.Header{"Authorization": {"Bearer " + token}}
			w := httptest.NewRecorder()
			api.Handler().ServeHTTP(w, r)
			allowed := operation.Role == "" || operation.Role == role
			if (w.Code == operation.SuccessStatus()) != allowed {
				t.Errorf("%s as an %s: %d %s", pattern, role, w.Code, w.Body)
			} else if allowed {
				reply := json.NewDecoder(w.Body)
				reply.DisallowUnknownFields()
				requireNoError(reply.Decode(reflect.New(bodyTypes[pattern].Response).Interface()))
			}
		}
	}
}
