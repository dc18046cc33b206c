package approval

import (
	"net/http"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/ledger/chain"
)

func TestApprovalAPILifecycle(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	id := testenv.IDPattern.FindString(s.CallAPIExpectingStatus(http.StatusCreated, http.MethodPost, "/v1/approvals",
		`{"summary":"Which region first?","evidence":{"build":41},"options":["eu","us"]}`))
	path := "/v1/approvals/" + id
	s.CallAPIExpectingStatus(http.StatusNotFound, http.MethodGet, "/v1/messages/"+id, "")
	s.CallAPIExpectingStatus(http.StatusConflict, http.MethodPost, path+"/carried-out", "")
	testenv.AssertContains(t, s.CallAPIExpectingStatus(http.StatusOK, http.MethodGet, path+"?wait=0", ""), `"state":"held"`)
	testenv.AssertContains(t, s.RunCommand("show", id).RequireSuccess(), "Which region first?", `"build": 41`, "2. us")

	polled := make(chan string)
	go func() { polled <- s.CallAPIExpectingStatus(http.StatusOK, http.MethodGet, path+"?wait=60", "") }()
	s.RunCommand("approve", id).AssertFailure(1, "choose an option from 1 to 2")
	s.RunCommand("approve", id, "--option", "2", "--note", "after lunch").RequireSuccess()
	testenv.AssertContains(t, <-polled, `"state":"approved"`, `"answer":"us"`, "after lunch")

	testenv.AssertContains(t, s.CallAPIExpectingStatus(http.StatusOK, http.MethodPost, path+"/carried-out", `{"run":"deploy-9","note":"done"}`), "carried-out", "after lunch")
	s.CallAPIExpectingStatus(http.StatusConflict, http.MethodPost, path+"/carried-out", `{"run":"deploy-10"}`)
	if r := s.ListRecords("--type", "APPROVAL_CARRIED_OUT"); len(r) != 1 || r[0].Run != "deploy-9" || r[0].Source != chain.SourceReported {
		t.Errorf("the reports are %+v", r)
	}
	for _, body := range []string{
		`{}`, `{"summary":"two\nlines"}`, `{"summary":"x","approvals":99}`,
		`{"summary":"x","evidence":"ghp_` + `k3Jq8vXw1LmZ5tRb7NcY2hGd9sPf4AeU6oIi"}`,
		`{"summary":"x","evidence":"` + strings.Repeat("x", 2<<20) + `"}`,
	} {
		s.CallAPIExpectingStatus(http.StatusBadRequest, http.MethodPost, "/v1/approvals", body)
	}
	if len(s.SMTPUpstream.ListMails()) != 0 {
		t.Error("an approval was mailed")
	}
}
