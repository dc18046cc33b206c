package userauth

import (
	"slices"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

// Principal is an authenticated user or operator API client.
type Principal struct {
	Name  string       `json:"name"`
	Roles []admin.Role `json:"roles"`
	// Groups are matched by rules that require a group's approval.
	Groups []string `json:"groups,omitempty"`
}

// HasRole reports whether p has role. Admin includes every role.
func (p Principal) HasRole(role admin.Role) bool {
	return slices.Contains(p.Roles, role) || slices.Contains(p.Roles, admin.RoleAdmin)
}

// ToReviewer converts p to an egress.Reviewer.
func (p Principal) ToReviewer(from string) egress.Reviewer {
	return egress.Reviewer{Name: p.Name, Groups: p.Groups, Source: from}
}

// Operator is an account for the operator API. Only its token's digest is stored.
type Operator struct {
	Name        string       `yaml:"name"`
	TokenSHA256 chain.Digest `yaml:"token_sha256"`
	Role        admin.Role   `yaml:"role"`
	Groups      []string     `yaml:"groups"`
}

// FindOperator returns the principal that token belongs to.
func FindOperator(operators []Operator, token string) (Principal, bool) {
	digest := chain.Sum([]byte(token))
	for _, o := range operators {
		if token != "" && o.TokenSHA256 == digest {
			return Principal{o.Name, []admin.Role{o.Role}, o.Groups}, true
		}
	}
	return Principal{}, false
}
