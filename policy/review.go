package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/outseal/outseal/policy/strictyaml"
)

const maxApprovals = 20

// reviewOptions configures who releases a hold. Unset fields are inherited.
type reviewOptions struct {
	Approvals     *int           `yaml:"approvals"`
	Group         ExternalName   `yaml:"group"`
	EscalateTo    ExternalName   `yaml:"escalate_to"`
	EscalateAfter time.Duration  `yaml:"escalate_after"`
	Expires       *time.Duration `yaml:"expires"`
}

func (o reviewOptions) inheritFrom(base reviewOptions) reviewOptions {
	return reviewOptions{
		Approvals:     cmp.Or(o.Approvals, base.Approvals),
		Group:         cmp.Or(o.Group, base.Group),
		EscalateTo:    cmp.Or(o.EscalateTo, base.EscalateTo),
		EscalateAfter: cmp.Or(o.EscalateAfter, base.EscalateAfter),
		Expires:       cmp.Or(o.Expires, base.Expires),
	}
}

func (o reviewOptions) getApprovalCount() int { return *cmp.Or(o.Approvals, new(1)) }

func (o reviewOptions) getExpiry() time.Duration { return *cmp.Or(o.Expires, new(time.Duration)) }

// validate returns the invalid key and its error.
func (o reviewOptions) validate() (string, error) {
	switch {
	case o.getApprovalCount() < 1 || o.getApprovalCount() > maxApprovals:
		return "approvals", fmt.Errorf("must be between 1 and %d", maxApprovals)
	case o.EscalateTo != "" && o.Group == "":
		return "escalate_to", errors.New("needs a group to escalate from; without one, every approver counts from the start")
	case o.EscalateTo != "" && o.EscalateAfter == 0:
		return "escalate_to", errors.New("needs escalate_after")
	case o.EscalateTo == "" && o.EscalateAfter != 0:
		return "escalate_after", errors.New("needs escalate_to")
	case o.getExpiry() != 0 && o.getExpiry() <= o.EscalateAfter:
		return "expires", fmt.Errorf("the hold would expire before it is escalated, after %s", formatDuration(o.EscalateAfter))
	}
	return "", nil
}

func (l loader) setReview(s *agentPolicy, in policySection, path string) error {
	s.review = in.Review.inheritFrom(s.review)
	if option, err := s.review.validate(); err != nil {
		return l.errorf(path+"review."+option, "%w", err)
	}
	s.reviewByRule = mergeMaps(s.reviewByRule, nil)
	set := func(key string, name RuleName, options reviewOptions) error {
		s.reviewByRule[name] = options.inheritFrom(s.reviewByRule[name])
		if option, err := s.getReviewOptions(name).validate(); err != nil {
			return l.errorf(key+"."+option, "%w", err)
		}
		return nil
	}
	for i, rule := range in.Rules {
		if err := set(fmt.Sprintf("%srules[%d]", path, i), rule.Name, rule.reviewOptions); err != nil {
			return err
		}
	}
	holdRuleNames := s.listHoldRuleNames()
	for _, name := range slices.Sorted(maps.Keys(in.ReviewByRule)) {
		key := path + "review_by_rule." + string(name)
		if !slices.Contains(holdRuleNames, string(name)) {
			return l.errorf(key, "%q is not a rule that holds; %s", name, strictyaml.SuggestName(string(name), holdRuleNames))
		}
		if err := set(key, name, in.ReviewByRule[name]); err != nil {
			return err
		}
	}
	return nil
}

func (p *agentPolicy) listHoldRuleNames() []string {
	var names []string
	for _, rule := range builtinRules {
		if rule.action == Hold {
			names = append(names, string(rule.name))
		}
	}
	for _, rule := range p.rules {
		if rule.action == Hold {
			names = append(names, string(rule.name))
		}
	}
	return names
}

func (p *agentPolicy) getReviewOptions(rule RuleName) reviewOptions {
	return p.reviewByRule[rule].inheritFrom(p.review)
}

// buildReview collects the quorums of the enforced rules. The earliest expiry ends the hold.
func (p *agentPolicy) buildReview(rules []RuleMatch) Review {
	var review Review
	for _, rule := range rules {
		if rule.Observed {
			continue
		}
		o := p.getReviewOptions(RuleName(rule.Name))
		if o.getApprovalCount() > 1 || o.Group != "" {
			review.Quorums = append(review.Quorums, Quorum{
				Rule: rule.Name, Approvals: o.getApprovalCount(), Group: string(o.Group),
				EscalateTo: string(o.EscalateTo), EscalateAfter: o.EscalateAfter,
			})
		}
		if expires := o.getExpiry(); expires > 0 {
			review.ExpiresAfter = min(expires, cmp.Or(review.ExpiresAfter, expires))
		}
	}
	return review
}
