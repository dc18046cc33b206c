package console

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-webauthn/webauthn/protocol/webauthncbor"
	"github.com/go-webauthn/webauthn/protocol/webauthncose"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
	"github.com/outseal/outseal/mime"
)

const testPolicy = `internal_domains: [corp.example]
limits: {recipients: 1000000}
rules:
  - {name: wire, when: 'mail.subject.contains("Wire")', action: hold, approvals: 2}
`

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// consoleFixture is a console over a real gate, on loopback.
type consoleFixture struct {
	*Console
	t        testing.TB
	services *core.Services
	// clockOffset is added to the ledger's clock.
	clockOffset atomic.Int64
}

func newConsoleFixture(t testing.TB) *consoleFixture {
	s := &consoleFixture{t: t}
	s.services = gatetest.OpenServices(t, t.TempDir(), ledger.Options{Now: func() time.Time { return time.Now().Add(time.Duration(s.clockOffset.Load())) }}, testPolicy)
	l := s.services.Ledger
	s.Console = &Console{
		Service: &admin.LocalService{Backend: admin.NewBackend(s.services), GetAnchorStatus: func() anchor.Status { return anchor.Status{RecordCount: l.Size()} }},
		Users:   userauth.UserService{Store: userauth.LedgerStore{Ledger: s.services.Ledger, Events: s.services.Events}},
	}
	server := httptest.NewServer(s.Handler())
	t.Cleanup(server.Close)
	s.URL = strings.Replace(server.URL, "127.0.0.1", "localhost", 1)
	return s
}

func (f *consoleFixture) submitMessage(agent, to, message string) (string, error) {
	receipt, err := f.services.Gate.SubmitMail(f.t.Context(), gate.Submission{
		Caller: egress.Caller{Agent: agent}, Envelope: mime.Envelope{From: "bot@corp.example", To: []mime.Address{mime.Address(to)}},
		Body: strings.NewReader(fmt.Sprintf("From: bot@corp.example\r\nTo: %s\r\n%s\r\n", to, message)),
	})
	return receipt.ID.String(), err
}

// submitWithSubject submits a message, which is held unless its recipient is in corp.example.
func (f *consoleFixture) submitWithSubject(to, subject string) string {
	id, err := f.submitMessage("bot", to, "Subject: "+subject+"\r\n\r\nHello.")
	requireNoError(f.t, err)
	return id
}

func (f *consoleFixture) getDetail(id string) view.Detail {
	d, err := admin.GetMessage.Call(f.t.Context(), f.Service, id)
	requireNoError(f.t, err)
	return d
}

func (f *consoleFixture) requireState(id string, expected item.State) {
	f.t.Helper()
	if actual := f.getDetail(id).State; actual != expected {
		f.t.Fatalf("the message is %s, expected%s", actual, expected)
	}
}

func (f *consoleFixture) requireRecordCount(t chain.Type, expected int) {
	f.t.Helper()
	page, err := admin.ListLatestRecords.Call(f.t.Context(), f.Service, admin.RecordPageQuery{Types: []chain.Type{t}, Limit: 1000})
	requireNoError(f.t, err)
	if len(page.Events) != expected {
		f.t.Fatalf("%d %s records, expected%d", len(page.Events), t, expected)
	}
}

func (f *consoleFixture) inviteUser(name string, role admin.Role) string {
	secret, _, err := f.Users.InviteUser(f.t.Context(), userauth.Invitation{Name: name, Roles: []admin.Role{role}, InvitedBy: egress.Reviewer{Name: "root"}})
	requireNoError(f.t, err)
	return secret
}

// testBrowser simulates a browser and the console's scripts.
type testBrowser struct {
	t      testing.TB
	client *http.Client
	origin string
	// basePath is the session base path of the last page received.
	basePath string
	header   http.Header
}

func (f *consoleFixture) newBrowser() *testBrowser {
	jar, err := cookiejar.New(nil)
	requireNoError(f.t, err)
	return &testBrowser{t: f.t, client: &http.Client{Jar: jar}, origin: f.URL, basePath: "/", header: http.Header{}}
}

func (f *consoleFixture) signIn(name string, role admin.Role) *testBrowser {
	v := f.newBrowser()
	v.post("/login", url.Values{"token": {f.inviteUser(name, role)}}).requireStatus(http.StatusOK)
	return v
}

type testResponse struct {
	t      testing.TB
	status int
	header http.Header
	body   string
}

var basePathPattern = regexp.MustCompile(`data-base="([^"]+)"`)

func (b *testBrowser) sendRequest(method, path, body string) testResponse {
	b.t.Helper()
	if !strings.HasPrefix(path, "/") {
		path = b.basePath + path
	}
	request, err := http.NewRequestWithContext(b.t.Context(), method, b.origin+path, strings.NewReader(body))
	requireNoError(b.t, err)
	request.Header, request.Host = b.header.Clone(), b.header.Get("Host")
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	httpResponse, err := b.client.Do(request)
	requireNoError(b.t, err)
	defer httpResponse.Body.Close()
	data, err := io.ReadAll(httpResponse.Body)
	requireNoError(b.t, err)
	if base := basePathPattern.FindSubmatch(data); base != nil {
		b.basePath = string(base[1])
	}
	return testResponse{b.t, httpResponse.StatusCode, httpResponse.Header, string(data)}
}

func (b *testBrowser) get(path string) testResponse { return b.sendRequest(http.MethodGet, path, "") }

func (b *testBrowser) post(path string, form url.Values) testResponse {
	return b.sendRequest(http.MethodPost, path, form.Encode())
}

func (r testResponse) requireStatus(status int, texts ...string) testResponse {
	r.t.Helper()
	if r.status != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(r.body, text) }) {
		r.t.Fatalf("expected %d with %q, got %d:\n%.6000s", status, texts, r.status, r.body[max(0, strings.Index(r.body, "<main")):])
	}
	return r
}

func (r testResponse) requireAbsent(texts ...string) testResponse {
	r.t.Helper()
	for _, text := range texts {
		if i := strings.Index(r.body, text); i >= 0 {
			r.t.Fatalf("the page has %q: %.200s", text, r.body[max(0, i-80):])
		}
	}
	return r
}

func (r testResponse) findMatches(pattern string) (values []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(r.body, -1) {
		values = append(values, html.UnescapeString(match[1]))
	}
	return values
}

// getDecisionForm returns the decision form of page.
func (b *testBrowser) getDecisionForm(page, action string) url.Values {
	b.t.Helper()
	return url.Values{"step": {action}, "seen": b.get(page).requireStatus(http.StatusOK).findMatches(`name="seen" value="([^"]+)"`)}
}

// mockAuthenticator is a software passkey.
type mockAuthenticator struct {
	key *ecdsa.PrivateKey
	id  string
	// origin, if set, replaces the console's origin in the client data.
	origin string
}

func (b *testBrowser) enrolPasskey() mockAuthenticator {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	requireNoError(b.t, err)
	d := mockAuthenticator{key: key, id: rand.Text()}
	b.post("passkeys", d.signForm(b, "passkeys/challenge", url.Values{})).requireStatus(http.StatusOK, "is enrolled")
	return d
}

// signForm requests a challenge for form from challengePath, and adds the signed response to form.
func (a mockAuthenticator) signForm(v *testBrowser, challengePath string, form url.Values) url.Values {
	v.t.Helper()
	var c ceremonyOptions
	requireNoError(v.t, json.Unmarshal([]byte(v.post(challengePath, form).requireStatus(http.StatusOK).body), &c))
	kind := map[bool]string{true: "webauthn.get", false: "webauthn.create"}[c.UserHandle == nil]
	siteHash := sha256.Sum256([]byte(c.RelyingPartyID))
	r := passkey.Response{
		ClientData:        fmt.Appendf(nil, `{"type":%q,"challenge":%q,"origin":%q}`, kind, base64.RawURLEncoding.EncodeToString(c.Challenge), cmp.Or(a.origin, v.origin)),
		AuthenticatorData: append(siteHash[:], 0x05, 0, 0, 0, 0),
	}
	clientHash := sha256.Sum256(r.ClientData)
	signed := sha256.Sum256(slices.Concat(r.AuthenticatorData, clientHash[:]))
	var err error
	r.Signature, err = ecdsa.SignASN1(rand.Reader, a.key, signed[:])
	requireNoError(v.t, err)
	if c.UserHandle != nil {
		r = passkey.Response{ClientData: r.ClientData, Attestation: a.buildAttestation(v.t, siteHash[:])}
	}
	encoded, err := json.Marshal(userauth.PasskeyResponse{ID: []byte(a.id), Response: r})
	requireNoError(v.t, err)
	form.Set("passkey", string(encoded))
	return form
}

func (a mockAuthenticator) buildAttestation(t testing.TB, siteHash []byte) []byte {
	point, err := a.key.PublicKey.Bytes()
	requireNoError(t, err)
	public, err := webauthncbor.Marshal(webauthncose.EC2PublicKeyData{
		KeyType: 2, Algorithm: -7, Curve: 1, XCoord: point[1:33], YCoord: point[33:],
	})
	requireNoError(t, err)
	const flags, counterAndAAGUIDBytes = 0x45, 4 + 16
	object, err := webauthncbor.Marshal(struct {
		Format string `cbor:"fmt"`
		Data   []byte `cbor:"authData"`
	}{"none", slices.Concat(siteHash, []byte{flags}, make([]byte, counterAndAAGUIDBytes), []byte{0, byte(len(a.id))}, []byte(a.id), public)})
	requireNoError(t, err)
	return object
}
