package userauth_test

import (
	"reflect"
	"testing"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

func TestRoleParsingAndPermissions(t *testing.T) {
	for text, expected := range map[string][3]bool{
		"approver": {true, false, false}, "Auditor": {false, true, false}, " ADMIN ": {true, true, true}, "root": {}, "": {}, //nolint:gocritic // The spaces are part of the input.
	} {
		var role admin.Role
		err := role.UnmarshalText([]byte(text))
		p := userauth.Principal{Roles: []admin.Role{role}}
		actual := [3]bool{p.HasRole(admin.RoleApprover), p.HasRole(admin.RoleAuditor), p.HasRole(admin.RoleAdmin)}
		if actual != expected || (err != nil) != (expected == [3]bool{}) {
			t.Errorf("role %q: error %v, permissions %v, expected %v", text, err, actual, expected)
		}
	}
}

func TestFindOperatorRequiresNonemptyMatchingToken(t *testing.T) {
	operators := []userauth.Operator{
		{Name: "empty", TokenSHA256: chain.Sum(nil), Role: admin.RoleAdmin},
		{Name: "ops", TokenSHA256: chain.Sum([]byte("token")), Role: admin.RoleApprover, Groups: []string{"finance"}},
	}
	for token, expected := range map[string]userauth.Principal{
		"token": {Name: "ops", Roles: []admin.Role{admin.RoleApprover}, Groups: []string{"finance"}}, "other": {}, "": {},
	} {
		if actual, ok := userauth.FindOperator(operators, token); !reflect.DeepEqual(actual, expected) || ok != (expected.Name != "") {
			t.Errorf("FindOperator(%q) = %+v, %t; expected %+v", token, actual, ok, expected)
		}
	}
}
