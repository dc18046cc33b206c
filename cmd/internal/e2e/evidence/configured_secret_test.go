package evidence

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

func TestUpstreamPasswordIsRefusedAndNeverStored(t *testing.T) {
	t.Parallel()
	const password, rotatedPassword = "k3Yz81-pqW7", "second-upstream-password"
	flags, _ := testenv.StartMockAuthProvider(t, "PLAIN", password)
	passwordFile := testenv.WriteTempFile(t, "password", password+"\n")
	s := testenv.StartServer(t, testenv.DefaultPolicy, append(flags, "--upstream-user", testenv.AgentAddress, "--upstream-password-file", passwordFile)...)
	encodedPassword := base64.StdEncoding.EncodeToString([]byte(password))
	for _, message := range []string{
		testenv.BuildMail(testenv.InternalRecipient, "Login", "Use "+password), testenv.BuildMail(testenv.InternalRecipient, password, "Hello"), testenv.BuildMail(testenv.InternalRecipient, "Login", encodedPassword),
		testenv.BuildMail(testenv.InternalRecipient, "Login", "Hello", "Content-Disposition: attachment; filename="+password+".txt"),
	} {
		testenv.AssertContains(t, s.SendMail(message, testenv.InternalRecipient), "refused by rule secret", "configured-credential")
	}
	status, reply := s.CallAPI(http.MethodPost, "/v1/events", `{"kind":"cost","cost":{"amount":1,"currency":"USD"},"text":"saw `+password+`"}`)
	if status >= http.StatusMultipleChoices {
		t.Fatalf("POST /v1/events returned %d %s", status, reply)
	}

	testenv.RequireNoError(t, os.WriteFile(passwordFile, []byte(rotatedPassword), 0o600))
	testenv.WaitUntil(t, "the rotated password is refused", func() bool {
		return strings.Contains(s.SendMail(testenv.BuildMail(testenv.ExternalRecipient, "Login", rotatedPassword), testenv.ExternalRecipient), "configured-credential")
	})
	testenv.AssertContains(t, s.SendMail(testenv.BuildMail(testenv.InternalRecipient, "Previous", password), testenv.InternalRecipient), "configured-credential")
	s.Stop()
	s.AssertNotStored(password)
	s.AssertNotStored(encodedPassword)
}

func TestPossibleSecretIsHeldAndMaskedInReplay(t *testing.T) {
	t.Parallel()
	const weakPassword, databaseURL = "Summer2026", "postgres://app:swordfish@db.example/main"
	flags, _ := testenv.StartMockAuthProvider(t, "PLAIN", weakPassword)
	s := testenv.StartServer(t, testenv.DefaultPolicy+"rules: [{name: blocked, when: 'mail.subject == \"Blocked\"', action: deny}]\n",
		append(flags, "--upstream-user", testenv.AgentAddress, "--upstream-password-file", testenv.WriteTempFile(t, "password", weakPassword))...)
	testenv.AssertContains(t, s.SendMail(testenv.BuildMail(testenv.InternalRecipient, "Blocked", "redis://:never-stored1@cache"), testenv.InternalRecipient), "refused by rule blocked")
	s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.InternalRecipient, "Campaign", "It is named "+weakPassword+"."), testenv.InternalRecipient)
	id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.InternalRecipient, "Database", databaseURL), testenv.InternalRecipient)
	testenv.AssertContains(t, fmt.Sprint(s.GetMessage(id).Verdict), "possible-secret", "postgres://app:[masked connection-password]@db.example")
	s.RunCommand("approve", id).RequireSuccess()
	s.WaitForState(id, item.Sent)
	s.Stop()
	s.AssertNotStored("never-stored1")
	if changes := s.RunCommand("policy", "replay", s.PolicyFile, "--json").RequireSuccess(); strings.Contains(changes, `"would"`) {
		t.Errorf("replay of the same policy changed a verdict: %s", changes)
	}
}

func TestIssuedAccessTokenIsRefused(t *testing.T) {
	t.Parallel()
	const accessToken = "issued-access-token-1"
	p := testenv.NewProxyFixture(t, testenv.DefaultPolicy, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path == "/token" {
			fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, accessToken)
		}
	}, "api.resend.com", "oauth2.googleapis.com").AddConfig(`credentials:
  - host: api.resend.com
    oauth2: {token_url: "https://oauth2.googleapis.com/token", client_id: me, refresh_token: {env: KEY}}
`)
	p.Start()
	p.SendViaResendAPI(testenv.BuildResendBody(testenv.InternalRecipient, "Hello.")).RequireStatus(200, "sent")
	testenv.WaitUntil(t, "the access token is refused", func() bool {
		return strings.Contains(p.SendMail(testenv.BuildMail(testenv.ExternalRecipient, "Token", accessToken), testenv.ExternalRecipient), "configured-credential")
	})
}
