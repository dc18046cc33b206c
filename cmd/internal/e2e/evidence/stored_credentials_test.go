package evidence

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func generateCredential() string { return "x9" + strings.ToLower(rand.Text()) + "7" }

func TestInboundCredentialsAreNotStored(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	password, pathToken, trackedToken := generateCredential(), generateCredential(), generateCredential()
	var inboundID string
	for index, fields := range []string{
		`"text":"Open https://shop.example/reset/` + pathToken + `"`,
		`"subject":"Password reset","html":"<a href=\"https://click.example/c/` + trackedToken + `\">Continue</a>"`,
		`"text":"Welcome to the shop. Your password is ` + password + `"`,
	} {
		body := fmt.Sprintf(`{"from":%q,"message_id":"m%d@corp.example",%s}`, testenv.InternalRecipient, index, fields)
		inboundID = testenv.IDPattern.FindString(s.CallAPIExpectingStatus(http.StatusCreated, http.MethodPost, "/v1/inbound", body))
	}
	reply := s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Re", "Thanks.", "In-Reply-To: <m2@corp.example>"), testenv.InternalRecipient)
	inbound := s.GetProvenanceReport(reply).Inbound
	if len(inbound) != 1 || inbound[0].ID.String() != inboundID || inbound[0].RFCMessageID != "m2@corp.example" || !strings.Contains(inbound[0].Text, "Welcome") {
		t.Errorf("the reply's inbound mail is %+v", inbound)
	}
	s.Stop()
	for _, credential := range []string{password, pathToken, trackedToken} {
		s.AssertNotStored(credential)
	}
	s.RunCommand("verify").RequireSuccess()
}

func TestApprovalCredentialsAreNotStored(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	token, password := generateCredential(), generateCredential()
	reply := s.CallAPIExpectingStatus(http.StatusCreated, http.MethodPost, "/v1/approvals", fmt.Sprintf(
		`{"summary":"Log in with password=%s","evidence":{"headers":{"Authorization":"Bearer %s"},"password":%[1]q,"amount":9000}}`, password, token))
	testenv.AssertContains(t, s.RunCommand("show", testenv.IDPattern.FindString(reply), "--raw").RequireSuccess(), `"amount":9000`)
	s.CallAPIExpectingStatus(http.StatusBadRequest, http.MethodPost, "/v1/approvals", `{"summary":"Which?","options":["password=`+password+`"]}`)
	s.Stop()
	s.AssertNotStored(token)
	s.AssertNotStored(password)
	s.RunCommand("verify").RequireSuccess()
}
