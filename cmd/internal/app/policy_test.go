package app

import (
	"errors"
	"testing"

	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger"
)

func TestEmptyPolicyIsRejectedAfterUpgrade(t *testing.T) {
	for previous, expected := range map[string]error{"internal_domains: [corp.example]": errEmptyPolicy, "{}": nil, "": nil} {
		// Like an earlier version, gatetest.Open does not write policyHasKeysTable.
		s := &sidecar{services: gatetest.OpenServices(t, t.TempDir(), ledger.Options{}, "internal_domains: [old.example]")}
		if err := s.services.Gate.ApplyPolicy(t.Context(), "policy.yaml", []byte(previous)); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			if err := s.applyPolicyFile(t.Context(), "policy.yaml", nil); !errors.Is(err, expected) {
				t.Errorf("after policy %q, the error is %v, expected %v", previous, err, expected)
			}
		}
	}
}
