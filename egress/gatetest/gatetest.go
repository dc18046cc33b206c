// Package gatetest creates the egress services with their own ledger for tests.
package gatetest

import (
	"testing"

	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/ledger"
)

// OpenServices creates a ledger in dir if there is none, applies the policy, and
// closes the ledger when the test ends.
func OpenServices(t testing.TB, dir string, opts ledger.Options, policy string) *core.Services {
	t.Helper()
	opts.CreateIfMissing = true
	l, err := ledger.Open(dir, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := l.Close(); err != nil {
			t.Error(err)
		}
	})
	services, err := core.NewServices(l, gate.Options{}, nil)
	if err == nil {
		err = services.Gate.ApplyPolicy(t.Context(), "policy.yaml", []byte(policy))
	}
	if err != nil {
		t.Fatal(err)
	}
	return services
}
