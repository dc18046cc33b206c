//go:build integration

package rpc_test

import (
	"errors"
	"testing"
	"uuid"

	"github.com/outseal/outseal/egress/approval"
)

func TestStopVoteSupersedesOnlyUndeliveredRelease(t *testing.T) {
	f := startFixture(t)
	deliveredID, queuedID := uuid.New(), uuid.New()
	f.requireVote(deliveredID, approval.ActionApprove, false)
	f.deliverRequests()
	f.requireVote(queuedID, approval.ActionApprove, false)
	f.requireVote(deliveredID, approval.ActionDeny, true)
	f.requireStates("delivered", "queued", "queued")
	f.requireVote(queuedID, approval.ActionDeny, false)
	if _, err := f.queueVote(queuedID, approval.ActionApprove); !errors.Is(err, approval.ErrRefused) {
		t.Errorf("approval after a queued denial: error = %v, expected ErrRefused", err)
	}
	f.requireStates("delivered", "superseded", "queued", "queued")
}

func TestPauseSupersedesResumesOfItsAgents(t *testing.T) {
	f := startFixture(t)
	f.setPaused(false, "first")
	f.setPaused(false, "second")
	f.setPaused(true, "first")
	f.requireStates("superseded", "queued", "queued")
	f.setPaused(true, "")
	f.requireStates("superseded", "superseded", "queued", "queued")
}
