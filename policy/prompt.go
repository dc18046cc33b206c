package policy

import (
	"fmt"
	"slices"
)

// promptAction is the value of prompt_secrets. The zero value means promptReplace.
type promptAction string

const (
	promptReplace promptAction = "replace"
	promptDeny    promptAction = "deny"
	promptObserve promptAction = "observe"
)

func (a *promptAction) UnmarshalText(text []byte) error {
	*a = promptAction(text)
	if *a != promptReplace && *a != promptDeny && *a != promptObserve {
		return fmt.Errorf("%.80q is not one of replace, deny and observe", text)
	}
	return nil
}

// Prompt is the result of scanning the body of a request to a model API.
type Prompt struct {
	// Body is the decompressed body with placeholders, or nil if it has none.
	Body []byte
	// Secrets has no duplicates.
	Secrets []PromptSecret
}

// PromptSecret describes a secret in a Prompt.
type PromptSecret struct {
	Label, Placeholder string
	IsUncertain        bool
	// ImmutablePart, if not empty, names the part that prevents replacement, such as "a signed block".
	ImmutablePart string
}

// SetImmutable records that the whole body must be sent as received, because of part.
func (p *Prompt) SetImmutable(part string) {
	p.Body = nil
	for i := range p.Secrets {
		p.Secrets[i].ImmutablePart = part
	}
}

// ReplacesSecrets reports whether a request to a model API is sent with placeholders.
func (p *Policy) ReplacesSecrets(facts RequestFacts) bool {
	j := p.newRequestEvaluation(facts)
	j.scopes = make([]*conditionScope, 1)
	return j.promptSecrets != promptObserve && !slices.Contains(j.disabledRules, RuleSecret) &&
		!slices.Contains(j.observedRules, RuleSecret) && !slices.Contains(j.observedRules, allRules) && !j.applyExemption(RuleSecret, 0)
}
