//go:build integration

package rpc_test

import (
	"bytes"
	"testing"

	"github.com/outseal/outseal/cmd/internal/fleet"
)

func TestJoiningSidecarReceivesActivePauses(t *testing.T) {
	f := startFixture(t)
	f.setPaused(true, "paused")
	f.setPaused(true, "resumed")
	f.setPaused(false, "resumed")
	f.target.ID = f.JoinSidecar(t).Version
	requests := f.deliverRequests()
	if len(requests) != 1 || !bytes.Contains(fleet.StripSalt(requests[0].Input), []byte(`"Agent":"paused"`)) {
		t.Errorf("requests = %q, expected one pause of agent paused", requests)
	}
}
