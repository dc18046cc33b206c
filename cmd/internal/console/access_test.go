package console

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/proxy/agentauth"
)

func expandPathPattern(pattern, id string) string {
	return strings.NewReplacer("{$}", "", "{id}", id, "{mail}", "0", "{n}", "0").Replace(pattern)
}

func TestRoutesRequireSessionScopeAndCookie(t *testing.T) {
	s := newConsoleFixture(t)
	id := s.submitWithSubject("sam@stranger.example", "Confidential")
	administrator := s.signIn("ana", admin.RoleAdmin)
	approval := administrator.getDecisionForm("messages/"+id, "approve").Encode()

	baseURL, err := url.Parse(s.URL + administrator.basePath)
	requireNoError(t, err)
	onlyScope, onlyCookie, unusedLink := s.newBrowser(), s.newBrowser(), s.newBrowser()
	onlyScope.basePath, onlyCookie.basePath, unusedLink.basePath = administrator.basePath, "/s/OTHER/", "/s/OTHER/"
	onlyCookie.header.Set("Cookie", administrator.client.Jar.Cookies(baseURL)[0].String())
	unusedLink.header.Set("Cookie", sessionCookieName+"="+s.inviteUser("ana", admin.RoleAdmin))
	for _, v := range []*testBrowser{onlyScope, onlyCookie, unusedLink} {
		for _, p := range sessionRoutes {
			v.sendRequest(p.method, expandPathPattern(p.path, id), approval).requireStatus(http.StatusUnauthorized).requireAbsent("Confidential", "stranger")
		}
		for _, e := range apiRoutes {
			method, path, _ := strings.Cut(e.pattern, " ")
			v.sendRequest(method, expandPathPattern(path, id), "{}").requireStatus(http.StatusUnauthorized)
		}
	}
	s.requireState(id, item.Held)
	if sent := administrator.client.Jar.Cookies(&url.URL{Scheme: "http", Host: "localhost:3000", Path: "/s/"}); len(sent) > 0 {
		t.Errorf("a server on another port would be sent %v", sent)
	}
}

func TestUnknownOriginsAndHostsAreRejected(t *testing.T) {
	s := newConsoleFixture(t)
	id := s.submitWithSubject("sam@stranger.example", "Hello")
	v := s.signIn("ana", admin.RoleAdmin)
	approval := v.getDecisionForm("messages/"+id, "approve")
	for _, header := range []http.Header{{"Sec-Fetch-Site": {"same-site"}}, {"Sec-Fetch-Site": {"cross-site"}}, {"Origin": {"http://localhost:3000"}}} {
		v.header = header
		v.post("decide", approval).requireStatus(http.StatusForbidden)
	}
	v.header = http.Header{"Host": {"rebound.example"}}
	v.get("").requireStatus(http.StatusMisdirectedRequest)
	v.header = http.Header{}
	v.get("decide?" + approval.Encode()).requireStatus(http.StatusNotFound)
	s.requireState(id, item.Held)
}

func TestRoutesEnforceRoles(t *testing.T) {
	s := newConsoleFixture(t)
	id := s.submitWithSubject("sam@stranger.example", "Hello")
	approver, auditor := s.signIn("ana", admin.RoleApprover), s.signIn("bo", admin.RoleAuditor)
	for _, page := range []string{"ledger", "search", "overview", "messages/" + id + "/proof", "messages/" + id + "/why/whole"} {
		approver.get(page).requireStatus(http.StatusForbidden)
		auditor.get(page).requireStatus(http.StatusOK)
	}
	auditor.get("messages/" + id).requireStatus(http.StatusOK).requireAbsent(`name="step"`)
	auditor.post("decide", approver.getDecisionForm("messages/"+id, "approve")).requireStatus(http.StatusForbidden)
	auditor.post("pause", nil).requireStatus(http.StatusForbidden)
	approver.post("pause", nil).requireStatus(http.StatusOK, "All mail is paused")
	approver.post("resume", nil).requireStatus(http.StatusForbidden)
	approver.post("people/remove", url.Values{"name": {"bo"}}).requireStatus(http.StatusForbidden)

	administrator := s.signIn("cy", admin.RoleAdmin)
	administrator.post("resume", nil).requireStatus(http.StatusOK).requireAbsent("is paused")
	administrator.post("people/remove", url.Values{"name": {"bo"}}).requireStatus(http.StatusOK)
	auditor.get("").requireStatus(http.StatusUnauthorized)
	s.inviteUser("ANA", admin.RoleAuditor)
	approver.post("pause", nil).requireStatus(http.StatusForbidden)
}

func TestSignInLinksAndSessionsExpire(t *testing.T) {
	s := newConsoleFixture(t)
	link, expiredLink := url.Values{"token": {s.inviteUser("ana", admin.RoleAdmin)}}, url.Values{"token": {s.inviteUser("ana", admin.RoleAdmin)}}
	v, other := s.newBrowser(), s.signIn("bo", admin.RoleAdmin)
	v.get("/login?" + link.Encode()).requireStatus(http.StatusOK)
	v.post("/login", link).requireStatus(http.StatusOK, "Nothing is waiting")
	s.newBrowser().post("/login", link).requireStatus(http.StatusForbidden, "has been used")
	other.post("signout", nil).requireStatus(http.StatusUnauthorized)

	s.clockOffset.Store(int64(userauth.LinkLifetime))
	s.newBrowser().post("/login", expiredLink).requireStatus(http.StatusForbidden)
	v.get("").requireStatus(http.StatusOK)
	s.clockOffset.Store(int64(userauth.SessionLifetime))
	v.get("").requireStatus(http.StatusUnauthorized)
	s.requireRecordCount(chain.UserSignedIn, 2)
	s.requireRecordCount(chain.UserSignedOut, 1)
	s.requireRecordCount(chain.InputRejected, 2)
}

func TestPasskeySignInValidatesResponse(t *testing.T) {
	s := newConsoleFixture(t)
	first := s.signIn("ana", admin.RoleApprover)
	key, v := first.enrolPasskey(), s.newBrowser()
	signedForm := key.signForm(v, "/passkey/challenge", url.Values{"next": {"account"}})
	v.post("/passkey", signedForm).requireStatus(http.StatusOK, "By passkey")
	s.newBrowser().post("/passkey", signedForm).requireStatus(http.StatusForbidden, "has been used")

	wrongOriginKey, forged := key, s.signIn("bo", admin.RoleApprover).enrolPasskey()
	wrongOriginKey.origin, forged.id = "http://localhost:3000", key.id
	v.post("/passkey", wrongOriginKey.signForm(v, "/passkey/challenge", url.Values{})).requireStatus(http.StatusForbidden, "was not used on")
	v.post("/passkey", forged.signForm(v, "/passkey/challenge", url.Values{})).requireStatus(http.StatusForbidden, "signature is wrong")
	v.post("/passkey", key.signForm(v, "/passkey/challenge", url.Values{"next": {`../../\other.example`}})).requireStatus(http.StatusOK, "Nothing is waiting")

	signedForm = key.signForm(v, "/passkey/challenge", url.Values{})
	removal := url.Values{"enrolment": first.get("account").findMatches(`name="enrolment" value="(\d+)"`)}
	s.clockOffset.Store(int64(11 * time.Minute))
	v.post("/passkey", signedForm).requireStatus(http.StatusForbidden, "expired")
	first.post("passkeys/remove", removal).requireStatus(http.StatusForbidden, "Sign out and in again")
	s.signIn("ana", admin.RoleApprover).post("passkeys/remove", removal).requireStatus(http.StatusOK)
	v.post("/passkey", key.signForm(v, "/passkey/challenge", url.Values{})).requireStatus(http.StatusForbidden, "not enrolled")
}

func FuzzSanitizeRedirectPath(f *testing.F) {
	for _, seed := range []string{"/messages/1?x=%2F", "//other.example", `/\other.example`, "../..", "%2e%2e/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, next string) {
		base := &url.URL{Scheme: "http", Host: "localhost", Path: "/s/X/"}
		if to, err := base.Parse(base.Path + sanitizeRedirectPath(next)); err != nil || !strings.HasPrefix(to.String(), base.String()) || strings.Contains(to.Path, `\`) {
			t.Errorf("%q leads to %v (%v)", next, to, err)
		}
	})
}

func TestPauseRejectsUnknownAgent(t *testing.T) {
	s := newConsoleFixture(t)
	s.Service.(*admin.LocalService).Agents = agentauth.NewAgentRegistry([]agentauth.Account{{Name: "bot"}}, nil)
	v := s.signIn("ana", admin.RoleApprover)
	v.post("pause", url.Values{"agent": {"Bot"}}).requireStatus(http.StatusBadRequest, "not one of bot")
	s.newAPIClient(admin.RoleApprover).sendRequest("POST", "/v1/pause", `{"agent":"bto"}`).requireStatus(http.StatusBadRequest, "not one of bot")
	s.requireRecordCount(chain.SendingPaused, 0)
	v.post("pause", url.Values{"agent": {" bot "}}).requireStatus(http.StatusOK, "Mail from bot is paused")
}
