package imap

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

func TestRotatedRefreshTokenIsPersisted(t *testing.T) {
	t.Parallel()
	flags, _ := testenv.StartMockAuthProvider(t, "XOAUTH2", "auth=Bearer access\x01")
	// The endpoint accepts each refresh token once.
	var mu sync.Mutex
	validToken, rotationCount := "configured-1", 0
	endpoint := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("refresh_token") != validToken {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error":"invalid_grant"}`)
			return
		}
		rotationCount++
		validToken = fmt.Sprint("rotated-", rotationCount)
		fmt.Fprintf(w, `{"access_token":"access","refresh_token":%q,"expires_in":3600}`, validToken)
	}))
	defer endpoint.Close()
	ca := testenv.WriteTempFile(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: endpoint.Certificate().Raw})))
	tokenPath := testenv.WriteTempFile(t, "refresh", validToken)
	grant := fmt.Sprintf("{token_url: %q, client_id: app, refresh_token: {file: %q}}", endpoint.URL, tokenPath)
	settings := testenv.WriteTempFile(t, "outseal.yaml", fmt.Sprintf("upstream_oauth2: %s\ncredentials: [{host: api.resend.com, oauth2: %[1]s}]\n", grant))
	p := testenv.NewProxyFixture(t, testenv.DefaultPolicy, testenv.RespondWithID, "api.resend.com")
	sinkCA, err := os.ReadFile(p.Sink.CAFile)
	testenv.RequireNoError(t, err)
	endpointCA, err := os.ReadFile(ca)
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, os.WriteFile(ca, append(sinkCA, endpointCA...), 0o600))
	flags = append(flags, "--upstream-user", testenv.AgentAddress, "--upstream-ca", ca, "--config", settings)
	p.Args = append(append(p.Args, flags...), "--imap", "127.0.0.1:0")

	checkLogins := func(step string) {
		t.Helper()
		p.Start()
		p.SendViaResendAPI(testenv.BuildResendBody(testenv.InternalRecipient, "API "+step)).RequireStatus(200, "sent")
		p.WaitForState(p.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Hello", step), testenv.InternalRecipient), item.Sent)
		testenv.LoginIMAP(t, p.Addresses["imap"], "dummy").RequireOK("SELECT INBOX")
	}
	runDoctor := func() {
		t.Helper()
		if output := p.RunCommand(append([]string{"doctor"}, flags...)...).Stdout; strings.Count(output, "can be used") != 2 {
			t.Fatalf("doctor did not log in to SMTP and IMAP:\n%s", output)
		}
	}
	runDoctor()
	checkLogins("after doctor")
	runDoctor()
	p.Kill()
	checkLogins("after a crash")

	backup := filepath.Join(t.TempDir(), "backup.tar")
	p.RunCommand("backup", "--out", backup).RequireSuccess()
	p.Stop()
	p.DataDirectory = filepath.Join(t.TempDir(), "restored")
	p.RunCommand("restore", backup).RequireSuccess()
	checkLogins("after a restore")
	p.Stop()

	mu.Lock()
	validToken = "configured-2"
	mu.Unlock()
	testenv.RequireNoError(t, os.WriteFile(tokenPath, []byte("configured-2"), 0o600))
	checkLogins("after a new grant")
	p.Stop()
	p.RemoveTokenFiles()
	p.AssertNotStored("rotated-")
}
