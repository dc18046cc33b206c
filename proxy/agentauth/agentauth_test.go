package agentauth_test

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/runs"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/proxy/agentauth"
)

func newAccount(name, token string) agentauth.Account {
	return agentauth.Account{Name: name, TokenSHA256: chain.Sum([]byte(token))}
}

func newRegistry(agents ...agentauth.Account) *agentauth.AgentRegistry {
	return agentauth.NewAgentRegistry(agents, []agentauth.Account{newAccount("inbox", "integration")})
}

func assertAgent(t *testing.T, registry *agentauth.AgentRegistry, token, remoteIP, expected string) egress.Caller {
	t.Helper()
	caller, ok := registry.Authenticate(token, &net.TCPAddr{IP: net.ParseIP(remoteIP), Port: 1234})
	if caller.Agent != expected || ok != (expected != "") {
		t.Errorf("token %q from %s: agent %q, ok %t; expected %q", token, remoteIP, caller.Agent, ok, expected)
	}
	return caller
}

func TestAuthenticateWithoutAgentsAcceptsOnlyLoopback(t *testing.T) {
	for remoteIP, expected := range map[string]string{"127.0.0.1": "default", "::1": "default", "192.0.2.1": "", "2001:db8::1": ""} {
		assertAgent(t, newRegistry(), "arbitrary", remoteIP, expected)
	}
}

func TestAuthenticateIdentifiesAgentByToken(t *testing.T) {
	token, digest := agentauth.NewToken()
	registry := newRegistry(newAccount("support", "old"), newAccount("support", "new"), agentauth.Account{Name: "sales", TokenSHA256: digest})
	for presented, expected := range map[string]string{"old": "support", "new": "support", token: "sales", digest.String(): "", "": "", "integration": ""} {
		assertAgent(t, registry, presented, "127.0.0.1", expected)
		assertAgent(t, registry, presented, "192.0.2.1", expected)
		if name, ok := registry.FindIntegration(presented); ok != (presented == "integration") || ok != (name == "inbox") {
			t.Errorf("FindIntegration(%q) = %q, %t", presented, name, ok)
		}
	}
}

func TestRunTokenRequiresOpenRunAndConfiguredAgent(t *testing.T) {
	services := gatetest.OpenServices(t, t.TempDir(), ledger.Options{}, "")
	manager, err := runs.NewManager(services.Ledger, services.Credentials, services.Events)
	if err != nil {
		t.Fatal(err)
	}
	run, err := manager.StartRun(t.Context(), runs.StartRequest{Agent: "default", Actor: "test", LeaseDuration: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	registry, reconfigured := newRegistry(), newRegistry(newAccount("sales", "token"))
	registry.Runs, reconfigured.Runs = manager, manager
	if caller := assertAgent(t, registry, run.Token, "127.0.0.1", "default"); caller.RunID != run.ID.String() {
		t.Errorf("run %q, expected %s", caller.RunID, run.ID)
	}
	assertAgent(t, reconfigured, run.Token, "127.0.0.1", "")
	if _, err := manager.EndRun(t.Context(), runs.EndRequest{ID: run.ID, Actor: "test"}); err != nil {
		t.Fatal(err)
	}
	assertAgent(t, registry, run.Token, "127.0.0.1", "")
}

func TestResolveAgentDefaultsOnlyWhenUnambiguous(t *testing.T) {
	single, multiple := newRegistry(newAccount("a", "1"), newAccount("a", "2")), newRegistry(newAccount("a", "1"), newAccount("b", "2"))
	for i, c := range []struct {
		registry       *agentauth.AgentRegistry
		name, expected string
	}{{newRegistry(), "", "default"}, {single, "", "a"}, {single, "default", ""}, {single, "inbox", ""}, {multiple, "", ""}, {multiple, "b", "b"}} {
		if actual, err := c.registry.ResolveAgent(c.name); actual != c.expected || errors.Is(err, egress.ErrInvalid) != (c.expected == "") {
			t.Errorf("case %d: ResolveAgent(%q) = %q, %v; expected %q", i, c.name, actual, err, c.expected)
		}
	}
}
