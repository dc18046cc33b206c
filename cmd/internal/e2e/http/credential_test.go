package http

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/cockroachdb/pebble/v2"

	"github.com/outseal/outseal/cmd/internal/cli"
	"github.com/outseal/outseal/cmd/internal/mockserver"
	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

func TestInjectedKeyPersistsAcrossRestartAndRotates(t *testing.T) {
	t.Parallel()
	keyFile := testenv.WriteTempFile(t, "key", "\uFEFFrevoked-key\r\n")
	p := testenv.NewProxyFixture(t, testenv.DefaultPolicy, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+testenv.OperatorKey {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}, "api.resend.com").AddConfig("credentials:\n  - host: API.resend.com\n    header: {secret: {file: " + keyFile + "}}\n")
	p.Start()
	id := p.SendViaResendAPI(testenv.BuildResendBody(testenv.ExternalRecipient, "Hello.")).RequireStatus(200, "held")
	p.Kill()
	p.Start()
	p.RunCommand("approve", id).RequireSuccess()
	p.WaitForState(id, item.Stalled)
	refused := len(p.Sink.Requests())

	testenv.RequireNoError(t, os.WriteFile(keyFile, []byte(testenv.OperatorKey), 0o600))
	p.SendViaResendAPI(testenv.BuildResendBody(testenv.InternalRecipient, "Hello.")).RequireStatus(200, "sent")
	p.WaitForState(id, item.Sent)
	p.Stop()
	p.RequireRequestCount(refused + 2)
	p.AssertNotStored(testenv.OperatorKey)
}

func TestOAuthTokensAreRenewed(t *testing.T) {
	t.Parallel()
	var issued, revoked atomic.Int32
	p := testenv.NewProxyFixture(t, testenv.DefaultPolicy, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch n := issued.Load(); {
		case r.URL.Path == "/token" && r.FormValue("refresh_token") == map[int32]string{0: testenv.OperatorKey, 1: "rotated-1"}[n]:
			fmt.Fprintf(w, `{"access_token":"access-%d","refresh_token":"rotated-%[1]d","expires_in":3600}`, issued.Add(1))
		case r.Header.Get("Authorization") != fmt.Sprint("Bearer access-", n) || n == revoked.Load() || r.FormValue("access_token") != "":
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"error":"invalid_grant","error_description":%q}`, r.FormValue("refresh_token"))
		}
	}, "gmail.googleapis.com", "oauth2.googleapis.com").AddConfig(`credentials:
  - host: gmail.googleapis.com
    oauth2: {token_url: "https://oauth2.googleapis.com/token", client_id: me, refresh_token: {env: KEY}}
`)
	p.Start()
	send := func(to, text string) testenv.HTTPResponse {
		return p.FetchViaProxy(http.MethodPost, "https://gmail.googleapis.com/upload/gmail/v1/users/me/messages/send?uploadType=media&access_token=placeholder",
			testenv.BuildMail(to, "Hi", text), "Content-Type: message/rfc822")
	}
	send(testenv.InternalRecipient, "One.").RequireStatus(200, "sent")
	send(testenv.InternalRecipient, "Two.").RequireStatus(200, "sent")
	p.RequireRequestCount(3)
	for n, state := range []item.State{item.Sent, item.Stalled} {
		id := send(fmt.Sprint(n, testenv.ExternalRecipient), "Hello.").RequireStatus(200, "held")
		revoked.Store(issued.Load())
		p.RunCommand("approve", id).RequireSuccess()
		p.WaitForState(id, state)
	}
	send(testenv.InternalRecipient, "Three.").RequireStatus(502, "failed", "invalid_grant")
	p.Stop()
	p.RemoveTokenFiles()
	for _, secret := range []string{testenv.OperatorKey, "rotated-", "access-1"} {
		p.AssertNotStored(secret)
	}
}

// hasValidSigV4Signature reports whether the signature of actual is valid for id and key.
func hasValidSigV4Signature(t testing.TB, actual mockserver.Request, id, key string) bool {
	signature := actual.Header.Get("Authorization")
	names := regexp.MustCompile(`SignedHeaders=([^,]+)`).FindStringSubmatch(signature)
	at, err := time.Parse("20060102T150405Z", actual.Header.Get("X-Amz-Date"))
	again, urlErr := http.NewRequest(actual.Method, "https://"+actual.Host+actual.Target, bytes.NewReader(actual.Body))
	testenv.RequireNoError(t, cmp.Or(err, urlErr))
	for name := range strings.SplitSeq(names[1], ";") {
		if name != "host" && name != "content-length" {
			again.Header.Set(name, actual.Header.Get(name))
		}
	}
	testenv.RequireNoError(t, v4.NewSigner().SignHTTP(t.Context(), aws.Credentials{AccessKeyID: id, SecretAccessKey: key}, again, chain.Sum(actual.Body).String(), "ses", "us-east-1", at))
	return again.Header.Get("Authorization") == signature
}

const sesCredential = `  - host: email.us-east-1.amazonaws.com
    sigv4: {region: us-east-1, access_key_id: {env: KEY_ID}, secret_access_key: {env: KEY}}
`

func TestSESMailIsSignedAtDelivery(t *testing.T) {
	t.Parallel()
	p := testenv.NewProxyFixture(t, testenv.DefaultPolicy, nil, "email.us-east-1.amazonaws.com").AddConfig("credentials:\n" + sesCredential)
	p.Env = append(p.Env, "KEY_ID=operator")
	p.Start()
	id := p.FetchViaProxy(http.MethodPost, "https://email.us-east-1.amazonaws.com:443/",
		"Action=SendEmail&Source=agent%40corp.example&Destination.ToAddresses.member.1=sam%40stranger.example&Message.Subject.Data=Hi&Message.Body.Text.Data=Hello",
		"Content-Type: application/x-www-form-urlencoded", "Authorization: AWS4-HMAC-SHA256 placeholder",
		"X-Amz-Date: 20200101T000000Z", "X-Amz-Security-Token: placeholder").RequireStatus(200, "held")
	p.RunCommand("approve", id).RequireSuccess()
	p.WaitForState(id, item.Sent)
	if actual := p.RequireRequestCount(1)[0]; !hasValidSigV4Signature(t, actual, "operator", testenv.OperatorKey) || strings.Contains(fmt.Sprint(actual.Header), "placeholder") {
		t.Errorf("the upstream received %+v", actual.Header)
	}
}

func TestAlteredAPIMailIsNotSent(t *testing.T) {
	t.Parallel()
	for _, change := range [][2]string{{"ending 7731", "ending 9931"}, {"resend.com/emails", "resend.com/emailz"}} {
		p := testenv.StartProxyFixture(t, testenv.DefaultPolicy, nil, "api.resend.com")
		id := p.SendViaResendAPI(testenv.BuildResendBody(testenv.ExternalRecipient, "Use the account ending 7731."), "Authorization: ").RequireStatus(200, "held")
		p.Stop()
		p.RunCommand("approve", id).RequireSuccess()
		p.ForEachStoredEntry(func(db *pebble.DB, key, value []byte) {
			if bytes.Contains(value, []byte(change[0])) {
				testenv.RequireNoError(t, db.Set(key, bytes.ReplaceAll(value, []byte(change[0]), []byte(change[1])), pebble.Sync))
			}
		})
		p.Start()
		p.WaitForState(id, item.Failed)
		assertRecordTypes(p.Server, id, "HELD APPROVED EGRESS_VERIFICATION_FAILED")
		p.RequireRequestCount(0)
	}
}

func TestInvalidProxySettingsReportCause(t *testing.T) {
	t.Parallel()
	for config, expected := range map[string]string{
		"resolve: [\"a.test:443:127.0.0.1\"]":                                  "HOST=ADDR:PORT",
		"mail_api: [a.test=sendgird]":                                          "sendgrid",
		"upstream_proxy: me:hunter2@proxy.test":                                "http://proxy.corp.example",
		"ca_cert: ca.pem":                                                      "ca_key",
		"credentials: [{host: a.test}]":                                        "exactly one",
		"credentials: [{host: \"https://a.test\"}]":                            "without scheme",
		"credentials: [{host: a.test, header: {secret: {env: NOT_SET_HERE}}}]": "NOT_SET_HERE",
	} {
		s := testenv.NewServer(t, testenv.DefaultPolicy, "--config", testenv.WriteTempFile(t, "outseal.yaml", config))
		r := testenv.RunOutseal(t, s.BuildServeArgs()...)
		r.AssertFailure(cli.ExitUsage, expected, "outseal.yaml")
		if strings.Contains(r.Stderr, "hunter2") {
			t.Errorf("a password was shown: %s", r.Stderr)
		}
	}
}

func TestRequestsUseUpstreamProxy(t *testing.T) {
	t.Parallel()
	// A second Outseal is the corporate proxy: it requires authentication and intercepts TLS with its own CA.
	config, tokens := testenv.WriteAccountConfig(t, []string{"sidecar"}, nil)
	corporate := testenv.NewProxyFixture(t, testenv.DefaultPolicy, testenv.RespondWithID, "203.0.113.7")
	corporate.Args = append(corporate.Args, config)
	corporate.Start()
	s := testenv.StartServer(t, "allow_hosts: [203.0.113.7]", "--upstream-ca", testenv.WriteTempFile(t, "ca.pem", corporate.RunCommand("ca").RequireSuccess()),
		"--upstream-proxy", "http://sidecar:"+tokens["sidecar"]+"@"+corporate.Addresses["http"])
	// The mock server's certificate has no IP address, so the corporate proxy reports the error.
	s.FetchViaProxy(http.MethodGet, "https://203.0.113.7/", "").RequireStatus(502, "failed", "TLS with 203.0.113.7")
	if r := corporate.ListRecords("--type", "request_sending"); len(r) != 1 || r[0].Agent != "sidecar" {
		t.Errorf("the corporate proxy recorded %+v", r)
	}
	s.Stop()
	s.AssertNotStored(tokens["sidecar"])
}

func TestAuthorizeHTTPRequest(t *testing.T) {
	t.Parallel()
	p := testenv.StartProxyFixture(t, testenv.DefaultPolicy, nil, "api.resend.com")
	body := testenv.BuildResendBody(testenv.InternalRecipient, "Pay to the account ending 7731.")
	p.RunCommand("authorize", testenv.WriteTempFile(t, "body.json", body), "--url", testenv.ResendURL).RequireSuccess()
	p.RunCommand("authorize", testenv.WriteTempFile(t, "body.json", body)).AssertFailure(cli.ExitUsage, "--url")
	p.SendViaResendAPI(strings.Replace(body, "7731", "9931", 1)).RequireStatus(200, "held")
	if id := p.SendViaResendAPI(body).RequireStatus(200, "sent"); p.GetMessage(id).Seal != chain.PreAuthorized {
		t.Errorf("shown as %+v", p.GetMessage(id))
	}
}
