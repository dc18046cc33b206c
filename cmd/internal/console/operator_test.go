package console

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"testing"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/proxy/agentauth"
	"github.com/outseal/outseal/proxy/openapitest"
)

func (f *consoleFixture) newAPIClient(role admin.Role) *testBrowser {
	token, digest := agentauth.NewToken()
	f.Operators = append(f.Operators, userauth.Operator{Name: string(role), TokenSHA256: digest, Role: role})
	v := f.newBrowser()
	v.header.Set("Authorization", "Bearer "+token)
	return v
}

func TestOperatorAPIEnforcesRolesAndValidatesInput(t *testing.T) {
	s := newConsoleFixture(t)
	approver, auditor, administrator := s.newAPIClient(admin.RoleApprover), s.newAPIClient(admin.RoleAuditor), s.newAPIClient(admin.RoleAdmin)
	approver.get("/v1/queue").requireStatus(http.StatusOK, `"messages":[]`)
	id := s.submitWithSubject("sam@stranger.example", "Hello")
	var queue queueResponse
	requireNoError(t, json.Unmarshal([]byte(approver.get("/v1/queue").body), &queue))
	path, approval := "/v1/messages/"+id+"/decision", fmt.Sprintf(`{"step":"approve","binding":%q}`, queue.Messages[0].Binding)

	auditor.sendRequest("POST", path, approval).requireStatus(http.StatusForbidden)
	approver.sendRequest("POST", path, `{"step":"approve"}`).requireStatus(http.StatusBadRequest, "binding")
	s.RequirePasskey = true
	approver.sendRequest("POST", path, approval).requireStatus(http.StatusForbidden)
	s.RequirePasskey = false
	s.requireState(id, item.Held)
	for range 2 {
		approver.sendRequest("POST", path, approval).requireStatus(http.StatusOK, `"state":"queued"`)
	}
	administrator.sendRequest("POST", path, approval).requireStatus(http.StatusConflict)
	s.requireRecordCount(chain.MessageApproved, 1)

	approver.sendRequest("POST", "/v1/pause", `{"agnet":"bot"}`).requireStatus(http.StatusBadRequest, "agnet")
	approver.sendRequest("POST", "/v1/pause", `{} {"agent":"bot"}`).requireStatus(http.StatusBadRequest, "more after its end")
	approver.sendRequest("POST", "/v1/pause", "\uFEFF"+`{"agent":"bot"}`).requireStatus(http.StatusOK, `"moved":1`)
	auditor.get("/v1/pauses").requireStatus(http.StatusOK, `"agent":"bot"`)
	approver.sendRequest("POST", "/v1/resume", `{}`).requireStatus(http.StatusForbidden)
	administrator.sendRequest("POST", "/v1/resume", `{}`).requireStatus(http.StatusOK, `"moved":1`)
	auditor.get("/v1/messages?q=stranger.example").requireStatus(http.StatusOK, id)
	auditor.get("/v1/messages/"+id).requireStatus(http.StatusOK, "operator API at")
	auditor.get("/v1/messages/ffff").requireStatus(http.StatusNotFound)
}

func TestOperatorAPIRevokesTrust(t *testing.T) {
	s := newConsoleFixture(t)
	approver, auditor := s.newAPIClient(admin.RoleApprover), s.newAPIClient(admin.RoleAuditor)
	id := s.submitWithSubject("sam@stranger.example", "Hello")
	approval := fmt.Sprintf(`{"step":"approve","binding":%q,"trust":["sam@stranger.example"]}`, s.getDetail(id).Binding)
	approver.sendRequest("POST", "/v1/messages/"+id+"/decision", approval).requireStatus(http.StatusOK)
	listing := auditor.get("/v1/trusts")
	listing.requireStatus(http.StatusOK, "sam@stranger.example")
	var listed trustsResponse
	requireNoError(t, json.Unmarshal([]byte(listing.body), &listed))
	path := "/v1/trusts/" + listed.Trusts[0].ID.String()

	auditor.sendRequest("DELETE", path, "").requireStatus(http.StatusForbidden)
	approver.sendRequest("DELETE", "/v1/trusts/sam", "").requireStatus(http.StatusBadRequest, "whole `id`")
	approver.sendRequest("DELETE", path, "").requireStatus(http.StatusOK)
	approver.sendRequest("DELETE", path, "").requireStatus(http.StatusBadRequest, "no trusted recipient")
	auditor.get("/v1/trusts").requireStatus(http.StatusOK, `"trusts":[]`)
	s.requireRecordCount(chain.TrustRevoked, 1)
}

func TestOperatorAPIMatchesOpenAPISpec(t *testing.T) {
	operations := openapitest.CheckDocument(t, "../../../docs/operator-api.yaml", map[string]openapitest.BodyTypes{
		"GET /v1/queue":                   openapitest.NewResponseBodyTypes[queueResponse](),
		"GET /v1/messages":                openapitest.NewResponseBodyTypes[searchResponse](),
		"GET /v1/messages/{id}":           openapitest.NewResponseBodyTypes[view.Detail](),
		"POST /v1/messages/{id}/decision": openapitest.NewBodyTypes[decisionRequest, view.Summary](),
		"GET /v1/pauses":                  openapitest.NewResponseBodyTypes[pausesResponse](),
		"POST /v1/pause":                  openapitest.NewBodyTypes[pauseRequest, pauseChangeResponse](),
		"POST /v1/resume":                 openapitest.NewBodyTypes[pauseRequest, pauseChangeResponse](),
		"GET /v1/trusts":                  openapitest.NewResponseBodyTypes[trustsResponse](),
		"DELETE /v1/trusts/{id}":          openapitest.NewResponseBodyTypes[revocationResponse](),
	})
	described, served := map[string]admin.Role{}, map[string]admin.Role{}
	for pattern, operation := range operations {
		described[pattern] = admin.Role(operation.Role)
	}
	for _, e := range apiRoutes {
		served[e.pattern] = e.role
	}
	if !maps.Equal(described, served) {
		t.Errorf("described %v\nserved %v", described, served)
	}
}
