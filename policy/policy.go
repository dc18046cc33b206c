// Package policy turns facts about a mail or request into a verdict. It does
// no I/O and reads no clock.
package policy

import (
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/outseal/outseal/policy/strictyaml"
)

// Policy is a loaded policy file. It is immutable and safe for concurrent use.
type Policy struct {
	source   []byte
	version  [sha256.Size]byte
	defaults *agentPolicy
	agents   map[string]*agentPolicy
}

// Parse loads source, the content of the policy file called name.
func Parse(name string, source []byte) (*Policy, error) {
	var content policyFile
	if err := strictyaml.Decode(name, source, &content); err != nil {
		return nil, err
	}
	l := loader{name: name, source: source}
	p := &Policy{source: slices.Clone(source), version: sha256.Sum256(source), agents: map[string]*agentPolicy{}}
	var err error
	if p.defaults, err = l.applySection(newDefaultSettings(), content.policySection, ""); err != nil {
		return nil, err
	}
	for _, agent := range slices.Sorted(maps.Keys(content.Agents)) {
		key := strings.ToLower(strings.TrimSpace(agent))
		if p.agents[key] != nil {
			return nil, l.errorf("agents."+agent, "this agent is listed twice; agent names are case-insensitive")
		}
		if p.agents[key], err = l.applySection(*p.defaults, content.Agents[agent], "agents."+agent+"."); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Default returns the policy of an empty file: every built-in rule is enabled.
func Default() *Policy {
	return &Policy{version: sha256.Sum256(nil), defaults: new(newDefaultSettings())}
}

// Source returns the exact bytes of the policy file.
func (p *Policy) Source() []byte { return slices.Clone(p.source) }

// Version is the SHA-256 of Source.
func (p *Policy) Version() [sha256.Size]byte { return p.version }

// AgentNames lists, in lower case, the agents that have settings of their own.
func (p *Policy) AgentNames() []string { return slices.Sorted(maps.Keys(p.agents)) }

// RateWindow returns the period that History.RecentRecipientCount covers for agent.
func (p *Policy) RateWindow(agent string) time.Duration { return p.getSettings(agent).rateWindow }

func (p *Policy) getSettings(agent string) *agentPolicy {
	if agentSettings := p.agents[strings.ToLower(agent)]; agentSettings != nil {
		return agentSettings
	}
	return p.defaults
}
