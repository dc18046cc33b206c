package queue_test

import (
	"errors"
	"testing"
	"time"

	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger/chain"
)

func TestDeliveryCommitRejectsStaleRevision(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	id := b.SubmitAndExpect("queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	first, err := b.Queue.BeginDelivery(id)
	gatetest.RequireNoError(t, err)
	second, err := b.Queue.BeginDelivery(id)
	gatetest.RequireNoError(t, err)
	gatetest.RequireNoError(t, first.Commit(t.Context(), chain.Digest{1}, ""))
	if second.Commit(t.Context(), chain.Digest{1}, "") == nil || b.ApplyDecision(id, approval.ActionWithdraw, "ann") == nil {
		t.Error("a message that is being sent was sent again or withdrawn")
	}

	id = b.SubmitAndExpect("queued", gatetest.ComposeMessage("b@x", gatetest.InternalAddress, "Two."), gatetest.InternalAddress)
	late, err := b.Queue.BeginDelivery(id)
	gatetest.RequireNoError(t, errors.Join(err, b.ApplyDecision(id, approval.ActionWithdraw, "ann")))
	if err := late.Commit(t.Context(), chain.Digest{1}, ""); !errors.Is(err, queue.ErrNotQueued) {
		t.Errorf("committing withdrawn mail gave %v", err)
	}

	id = b.SubmitAndExpect("queued", gatetest.ComposeMessage("c@x", gatetest.InternalAddress, "Three."), gatetest.InternalAddress)
	gatetest.RequireNoError(t, b.ApplyDecision(id, approval.ActionWithdraw, "ann"))
	if _, err := b.Queue.BeginDelivery(id); !errors.Is(err, queue.ErrNotQueued) {
		t.Errorf("an attempt at withdrawn mail gave %v", err)
	}
}

func TestDeferredMailFailsAfterRetryTimeout(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	id := b.SubmitAndExpect("queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	for it := b.LoadItem(id); it.State == item.Queued; it = b.LoadItem(id) {
		b.AdvanceClock(it.ComputeRetryDelay(b.Ledger.Now()))
		b.SimulateDelivery(id, item.ResultPending)
	}
	b.RequireState(id, item.Failed)
	if elapsed := b.Ledger.Now().Sub(b.LoadItem(id).Received); elapsed < 5*24*time.Hour || len(b.ListRecords(chain.MessageFailed)) != 1 {
		t.Errorf("the message failed after %s", elapsed)
	}
}
