// Package agentauth authenticates agents and integrations.
package agentauth

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/runs"
	"github.com/outseal/outseal/ledger/chain"
)

// Account is an agent or an integration. Only its token's digest is stored.
type Account struct {
	Name        string       `yaml:"name"`
	TokenSHA256 chain.Digest `yaml:"token_sha256"`
}

// NewToken returns a random token and its digest.
func NewToken() (string, chain.Digest) {
	token := "osl_" + rand.Text()
	return token, chain.Sum([]byte(token))
}

// AgentRegistry maps tokens to agents and integrations. The zero value is empty.
type AgentRegistry struct {
	agentsByToken, integrationsByToken map[chain.Digest]string
	// Runs holds the credentials of open runs. Set it before any listener starts.
	Runs *runs.Manager
}

// NewAgentRegistry returns a registry of the given accounts. A name may have several tokens, so that one can be rotated
// without downtime.
func NewAgentRegistry(agents, integrations []Account) *AgentRegistry {
	indexByToken := func(accounts []Account) map[chain.Digest]string {
		names := map[chain.Digest]string{}
		for _, account := range accounts {
			names[account.TokenSHA256] = account.Name
		}
		return names
	}
	return &AgentRegistry{agentsByToken: indexByToken(agents), integrationsByToken: indexByToken(integrations)}
}

// Authenticate returns the agent that token belongs to. It takes no user name, so an existing client can keep its user name.
// While no agents are configured, any loopback client is egress.DefaultAgent, with any token except that of an ended run.
func (a *AgentRegistry) Authenticate(token string, remote net.Addr) (egress.Caller, bool) {
	caller := egress.Caller{RemoteAddress: remote.String()}
	if strings.HasPrefix(token, runs.TokenPrefix) && a.Runs != nil {
		// Removing an agent from the config file invalidates its runs.
		if agent, run, open := a.Runs.AuthenticateToken(token); open && a.hasAgent(agent) {
			caller.Agent, caller.RunID = agent, run
		}
	} else if len(a.agentsByToken) > 0 {
		caller.Agent = a.agentsByToken[chain.Sum([]byte(token))]
	} else if from, err := netip.ParseAddrPort(caller.RemoteAddress); err == nil && from.Addr().IsLoopback() {
		caller.Agent = egress.DefaultAgent
	}
	return caller, caller.Agent != ""
}

func (a *AgentRegistry) hasAgent(agent string) bool {
	_, err := a.ResolveAgent(agent)
	return err == nil
}

// FindIntegration returns the name of the integration that token belongs to.
func (a *AgentRegistry) FindIntegration(token string) (name string, ok bool) {
	name, ok = a.integrationsByToken[chain.Sum([]byte(token))]
	return name, ok
}

// ResolveAgent returns the configured agent with the given name. name may be empty if there is only one agent.
func (a *AgentRegistry) ResolveAgent(name string) (string, error) {
	names := slices.Compact(slices.Sorted(maps.Values(a.agentsByToken)))
	if len(names) == 0 {
		names = []string{egress.DefaultAgent}
	}
	if name == "" && len(names) == 1 {
		return names[0], nil
	}
	if !slices.Contains(names, name) {
		return "", fmt.Errorf("%w: agent %.80q is not one of %s", egress.ErrInvalid, name, strings.Join(names, ", "))
	}
	return name, nil
}
