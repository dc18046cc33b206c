//go:build integration

package console

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/oauth2-proxy/mockoidc"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

const consolePolicy = `internal_domains: [corp.example]
rules:
  - {name: wire, when: 'mail.subject.contains("Wire")', action: hold, approvals: 2}
`

func submitHeldMail(s *testenv.Server, to, subject string) string {
	return s.SendMailExpectingStatus("held", testenv.BuildMail(to, subject, "We will refund $480 today."), to)
}

func getConsoleOrigin(s *testenv.Server) string {
	return "http://" + strings.Replace(s.Addresses["console"], "127.0.0.1", "localhost", 1)
}

func TestBrowserSignsDecisionWithPasskey(t *testing.T) {
	s, b := testenv.StartServer(t, consolePolicy), newBrowser(t)
	b.signIn(createLoginLink(s, "ana", "--role", "admin"))
	b.clickElement("a.me", "Passkeys")
	b.clickElement("#enrol", "is enrolled")
	b.clickElement("#signout", "Sign in with a passkey")

	// A notification's link redirects to its message after sign-in.
	id := submitHeldMail(s, "sam@stranger.example", "Your refund")
	b.openURL(getConsoleOrigin(s)+"/messages/"+id, "Sign in with a passkey")
	b.clickElement("#passkey", "Why it is held")
	if at := b.evaluateScript("location.pathname"); at != "/messages/"+id {
		t.Errorf("the address bar shows %s", at)
	}
	b.pressKeys("a", "Why it is held")
	s.WaitForState(id, item.Held)
	b.pressKeys("\r", "Approved 1 message")
	s.WaitForState(id, item.Sent)
	file := filepath.Join(t.TempDir(), "proof.json")
	s.RunCommand("prove", id, "--out", file).RequireSuccess()
	testenv.AssertContains(t, testenv.RunOutseal(t, "verify", "--proof", file, "--key", strings.TrimSpace(s.RunCommand("key").RequireSuccess())).RequireSuccess(), "ana", "passkey")

	// New messages appear without a reload, and the selection is preserved.
	one, two := submitHeldMail(s, "a@stranger.example", "First"), submitHeldMail(s, "b@stranger.example", "Second")
	b.waitForText("Second")
	b.pressKeys("jxjx", "Decide 2 together")
	third := submitHeldMail(s, "c@stranger.example", "Third")
	b.waitForText("Third")
	b.pressKeys("b", "exactly the 2 messages")
	b.clickElement("[value=approve]", "Approved 2 messages")
	s.WaitForState(one, item.Sent)
	s.WaitForState(two, item.Sent)

	b.pressKeys("j\r", "Why it is held")
	b.focusField("n")
	b.pressKeys("Not ours\x1bd\r", "Denied 1 message")
	if timeline := s.WaitForState(third, item.Denied).Timeline; timeline[1].Note != "Not ours" {
		t.Errorf("the denial is %+v", timeline[1])
	}

	b.pressKeys("2", "Any state")
	b.focusField("/")
	b.pressKeys("a@stranger.example\r", "First")
	testenv.WaitUntil(t, "one message is found", func() bool { return b.evaluateScript(`document.querySelectorAll(".what").length`) == "1" })
	if b.consoleErrors.String() != "" {
		t.Error(b.consoleErrors)
	}
}

func TestBrowserSSOUsersReachQuorum(t *testing.T) {
	provider, err := mockoidc.Run()
	testenv.RequireNoError(t, err)
	defer func() { testenv.RequireNoError(t, provider.Shutdown()) }()
	s := testenv.StartServer(t, consolePolicy, "--oidc-issuer", provider.Issuer(), "--oidc-client-id", provider.ClientID,
		"--oidc-client-secret-file", testenv.WriteTempFile(t, "secret", provider.ClientSecret+"\r\n"), "--oidc-approvers", "support", "--oidc-auditors", "security")
	id, b := submitHeldMail(s, "sam@stranger.example", "Wire transfer"), newBrowser(t)
	signOnAs := func(subject, email, group, expectedText string) {
		provider.QueueUser(&mockoidc.MockUser{Subject: subject, Email: email, EmailVerified: true, Groups: []string{group}})
		b.openURL(getConsoleOrigin(s)+"/messages/"+id, "single sign-on")
		b.clickElement("#sso", expectedText)
	}
	signOn := func(email, group, expectedText string) { signOnAs(strings.ToLower(email), email, group, expectedText) }
	signOut := func() {
		b.clickElement("a.me", "Passkeys")
		b.clickElement("#signout", "No passkey yet?")
	}
	b.openURL(getConsoleOrigin(s)+"/sso/callback?code=x&state=y", "not started in this browser")
	signOn("eve@corp.example", "sales", "in no group that may use this console")
	signOn("kim@corp.example", "security", "Download proof")
	if b.evaluateScript(`document.querySelector("[name=step]")`) != "null" {
		t.Error("an auditor is offered a decision")
	}
	signOut()

	signOn("Ana@corp.example", "support", "Needs 2 more approvals")
	b.clickElement("[value=approve]", "More approvals are needed")
	b.clickElement("a.me", "Passkeys")
	b.clickElement("#enrol", "is enrolled")
	signOut()
	b.clickElement("#passkey", "sign in with single sign-on")
	// A changed address does not create a second approver, and an old address is not reassigned.
	signOnAs("eve", "ana@corp.example", "support", "belongs to another account")
	signOnAs("ana@corp.example", "ana.two@corp.example", "support", "Your approval is recorded")
	s.WaitForState(id, item.Held)
	signOut()

	signOn("bo@corp.example", "support", "Needs 1 more approval")
	b.clickElement("[value=approve]", "Approved 1 message")
	s.WaitForState(id, item.Sent)
}

func TestBrowserMakesNoCrossOriginRequests(t *testing.T) {
	var connections atomic.Int32
	otherServer := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "<p>cookies [%s]", r.Header.Get("Cookie"))
	}))
	otherServer.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	otherServer.Start()
	defer otherServer.Close()
	remote := strings.Replace(otherServer.URL, "127.0.0.1", "localhost", 1)

	s, b := testenv.StartServer(t, consolePolicy), newBrowser(t)
	id := s.SendMailExpectingStatus("held", testenv.BuildMail("sam@stranger.example", "News", strings.ReplaceAll(`<meta http-equiv=refresh content="0;url=@">
<link rel=preconnect href=@><link rel=stylesheet href=@/a><img src=@/b><iframe src=@/c></iframe><script>fetch("@/d")</script>
<a href=@/e style="position:fixed;inset:0;background:url(@/f)">Hello</a>`, "@", remote), "Content-Type: text/html"), "sam@stranger.example")
	b.signIn(createLoginLink(s, "ana"))
	b.openURL(getConsoleOrigin(s)+"/messages/"+id, "As HTML")
	b.clickElement(".html summary", "As HTML")
	testenv.WaitUntil(t, "the frame has loaded", func() bool {
		return b.evaluateScript(`performance.getEntriesByType("resource").find((e) => e.initiatorType == "iframe") != null`) == "true"
	})
	b.clickElement("iframe", "As HTML")
	b.openURL(getConsoleOrigin(s), "Oldest first")
	if connections.Load() > 0 {
		t.Error("a mail's HTML made the browser connect to another server")
	}
	b.openURL(remote+"/s/", "cookies []")
}

func TestBrowserPagesFitViewport(t *testing.T) {
	s, b := testenv.StartServer(t, consolePolicy), newBrowser(t)
	b.openURL(getConsoleOrigin(s), "Sign in")
	b.checkViewports("signin")
	b.signIn(createLoginLink(s, "ana", "--role", "admin"))
	b.checkViewports("empty")
	id := submitHeldMail(s, strings.Repeat("long", 15)+"@stranger.example", "Wire "+strings.Repeat("wide", 60))
	for page, text := range map[string]string{
		"": "Wire", "messages/" + id: "Timeline", "messages/" + id + "/why": "Cause", "review?id=" + id: "exactly", "search": "Wire", "ledger": "Anchors",
		"overview": "Top rules", "controls": "People", "account": "Passkeys", "nowhere": "no such page",
	} {
		b.openURL(getConsoleOrigin(s)+"/"+page, text)
		b.runActions(chromedp.WaitNotPresent(chromedp.CSS("[data-unfinished]")))
		b.checkViewports("page-" + strings.NewReplacer(id, "", "/", "-", "?id=", "").Replace(page))
	}
	if b.consoleErrors.String() != "" {
		t.Error(b.consoleErrors)
	}
}
