//go:build integration

package mailapi_test

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/mime/mailapi"
)

// TestSDKsAcceptHeldAndRefusedResponses needs Node 26 or later on PATH, and "npm install" run in testdata/sdk.
func TestSDKsAcceptHeldAndRefusedResponses(t *testing.T) {
	const text, attachment, reason = "Grüße; a=b & \"c\" <d> 100%", "the attached note", "rule secret <fired>"
	providers := strings.Fields(`gmail gmail-media gmail-multipart graph graph-batch ses ses-raw ses-bulk sesv2 sesv2-bulk
		sendgrid mailgun mailgun-mime postmark postmark-batch resend resend-batch brevo agentmail`)
	withFile := strings.Fields("graph graph-batch sesv2 sendgrid mailgun postmark postmark-batch resend brevo agentmail")
	for _, provider := range providers {
		t.Run(provider, func(t *testing.T) {
			call, result := runSDK(t, provider, text, attachment, func(c mailapi.Call) mailapi.Response { return c.BuildHeldResponse("held-1") })
			if !result.OK || result.ID != "held-1" && !strings.HasPrefix(provider, "graph") {
				t.Errorf("held reply gave %+v", result)
			}
			expected := expectedSend{recipients: "ann@client.example", text: text}
			if strings.HasSuffix(provider, "-bulk") {
				expected.problem = `template "welcome"`
			}
			expected.assertMatches(t, call)
			if slices.Contains(withFile, provider) && !strings.Contains(joinTexts(call), attachment) {
				t.Errorf("the attachment was not read:\n%s", joinTexts(call))
			}
			_, result = runSDK(t, provider, text, "", func(c mailapi.Call) mailapi.Response { return c.BuildRefusedResponse(reason) })
			if result.OK || !strings.Contains(result.Error, reason) {
				t.Errorf("refusal gave %+v", result)
			}
		})
	}
}

type sdkResult struct {
	OK        bool
	ID, Error string
}

// runSDK returns the single call that an SDK made, and the result that it reported.
func runSDK(t *testing.T, provider, text, attachment string, buildResponse func(mailapi.Call) mailapi.Response) (mailapi.Call, sdkResult) {
	t.Helper()
	calls := make(chan mailapi.Call, 10)
	respond := func(w io.Writer, req *http.Request, body []byte) {
		req.URL.Host = req.Host
		call, err := mailapi.LookupByHost(req.Host).Parse(mailapi.Request{Method: req.Method, URL: req.URL, Header: req.Header, Body: body})
		if err != nil {
			t.Error(err)
		}
		calls <- call
		reply := buildResponse(call)
		_ = (&http.Response{
			StatusCode: reply.Status, ProtoMajor: 1, ProtoMinor: 1, Header: reply.Header, Close: true,
			Body: io.NopCloser(bytes.NewReader(reply.Body)), ContentLength: int64(len(reply.Body)),
		}).Write(w)
	}
	caFile, config := createTestCA(t)
	// Node 26 closes the connection if the handshake response is immediate.
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		time.Sleep(100 * time.Millisecond)
		return nil, nil
	}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// Some SDKs send the proxy an absolute https:// request instead of CONNECT.
		body, _ := io.ReadAll(req.Body)
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = conn.Close() }()
		if req.Method == http.MethodConnect {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			conn = tls.Server(conn, config)
			if req, err = http.ReadRequest(bufio.NewReader(conn)); err != nil {
				return
			}
			body, _ = io.ReadAll(req.Body)
		}
		respond(conn, req, body)
	}))
	defer proxy.Close()

	cmd := exec.CommandContext(t.Context(), "node", "testdata/sdk/send.mjs", provider, "ann@client.example", text)
	cmd.Env = []string{"HTTPS_PROXY=" + proxy.URL, "NODE_EXTRA_CA_CERTS=" + caFile, "NODE_USE_ENV_PROXY=1", "MAIL_TOKEN=SG.test", "MAIL_ATTACHMENT=" + attachment}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	var result sdkResult
	if json.Unmarshal(out, &result) != nil || len(calls) != 1 {
		t.Fatalf("%d requests, expected 1: %v\n%s%s", len(calls), err, out, &stderr)
	}
	return <-calls, result
}

// createTestCA returns a certificate file to trust, and a server configuration that it covers.
func createTestCA(t *testing.T) (string, *tls.Config) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "test"}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		DNSNames: strings.Fields(`gmail.googleapis.com graph.microsoft.com email.us-east-1.amazonaws.com api.sendgrid.com
			api.mailgun.net api.postmarkapp.com api.resend.com api.brevo.com api.agentmail.to`),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600); err != nil {
		t.Fatal(err)
	}
	return file, &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
}
