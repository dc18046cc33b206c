package evidence

import (
	"net/http"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestAccountTokensInContextAndReportsAreNotStored(t *testing.T) {
	t.Parallel()
	p := testenv.StartServerWithMockModel(t, testenv.DefaultPolicy, testenv.EchoSendToolCall)
	token := generateCredential()
	body := "Please open https://shop.example/reset/" + token + " within the next hour"
	p.CallAPIExpectingStatus(http.StatusCreated, http.MethodPost, "/v1/events", `{"kind":"intent","to":["`+testenv.InternalRecipient+`"],"text":`+testenv.QuoteJSON(body)+`}`)
	p.NewConversation().SendUserMessage("SEND " + testenv.BuildSendArguments(testenv.InternalRecipient, "Link", body))
	id := testenv.IDPattern.FindString(p.SendMail(testenv.BuildMail(testenv.InternalRecipient, "Link", body), testenv.InternalRecipient))
	if report := p.GetProvenanceReport(id); report.Correlation.Method != "matched" || len(report.AgentEvents) != 1 {
		t.Errorf("the masked output is linked as %q, with %d statements", report.Correlation.Method, len(report.AgentEvents))
	}
	if output := p.RunCommand("why", id, "--json").RequireSuccess(); strings.Contains(output, token) {
		t.Errorf("the token is stored: %s", output)
	}
}
