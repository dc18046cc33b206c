package gate_test

import (
	"strings"
	"sync"
	"testing"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

func TestDuplicateReturnsOriginalReceipt(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	first := b.SubmitAndExpect("queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	b.SimulateDelivery(first, item.ResultDelivered)
	b.Restart()
	if again := b.SubmitAndExpect("duplicate queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), "TEAM@corp.example"); again != first {
		t.Errorf("the duplicate has id %s", again)
	}
	repeatOne := b.SubmitAndExpect("held repeat", gatetest.ComposeMessage("b@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	b.SubmitAndExpect("duplicate held", gatetest.ComposeMessage("b@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("", gatetest.InternalAddress, "Two."), gatetest.InternalAddress)
	repeatTwo := b.SubmitAndExpect("held repeat", gatetest.ComposeMessage("", gatetest.InternalAddress, "Two."), gatetest.InternalAddress)
	for _, id := range []uuid.UUID{repeatOne, repeatTwo} {
		gatetest.RequireNoError(t, b.ApplyDecision(id, approval.ActionApprove, "ann"))
		b.SimulateDelivery(id, item.ResultDelivered)
	}
	b.AdvanceClock(11 * time.Minute)
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("", gatetest.InternalAddress, "Two."), gatetest.InternalAddress)
	b.AdvanceClock(24 * time.Hour)
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	b.Agent = "sales"
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
}

func TestDeduplicationIgnoresUndeliveredOriginals(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	message := gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One.")
	b.SimulateDelivery(b.SubmitAndExpect("queued", message, gatetest.InternalAddress), item.ResultBounced)
	gatetest.RequireNoError(t, b.ApplyDecision(b.SubmitAndExpect("queued", message, gatetest.InternalAddress), approval.ActionWithdraw, "ann"))
	unknownID := b.SubmitAndExpect("queued", message, gatetest.InternalAddress)
	b.SimulateDelivery(unknownID, item.ResultUnknown)
	gatetest.RequireNoError(t, b.ApplyDecision(unknownID, approval.ActionClose, "ann"))
	b.SubmitAndExpect("copy-of-unconfirmed", message, gatetest.InternalAddress)

	message = gatetest.ComposeMessage("b@x", gatetest.ExternalAddress, "Two.")
	gatetest.RequireNoError(t, b.ApplyDecision(b.SubmitAndExpect("held new-recipient", message, gatetest.ExternalAddress), approval.ActionDeny, "ann"))
	b.SubmitAndExpect("copy-of-denied", message, gatetest.ExternalAddress)
}

func TestIdempotencyKeyDeduplicatesAndRejectsReuse(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	const key = "Outseal-Idempotency-Key: turn-7"
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One.", key), gatetest.InternalAddress)
	b.SubmitAndExpect("duplicate queued", gatetest.ComposeMessage("b@x", gatetest.InternalAddress, "One.", key, "Date: later"), gatetest.InternalAddress)
	b.SubmitAndExpect("idempotency-key-reused", gatetest.ComposeMessage("c@x", gatetest.InternalAddress, "Two.", key), gatetest.InternalAddress)
}

func TestConcurrentDuplicatesAreQueuedOnce(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	var senders sync.WaitGroup
	for range 16 {
		senders.Go(func() {
			if _, err := b.SubmitBody(strings.NewReader(gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One.")), gatetest.InternalAddress); err != nil {
				t.Error(err)
			}
		})
	}
	senders.Wait()
	if queued, copies := len(b.ListRecords(chain.MessageQueued)), len(b.ListRecords(chain.MessageDuplicate)); queued != 1 || copies != 15 {
		t.Errorf("%d were queued and %d were duplicates", queued, copies)
	}
}

func TestDuplicateWindowStartsAtOriginalCompletion(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	held, unknown := gatetest.ComposeMessage("a@x", gatetest.ExternalAddress, "One."), gatetest.ComposeMessage("b@x", gatetest.InternalAddress, "Two.")
	id := b.SubmitAndExpect("held new-recipient", held, gatetest.ExternalAddress)
	b.SimulateDelivery(b.SubmitAndExpect("queued", unknown, gatetest.InternalAddress), item.ResultUnknown)
	b.RunMaintenanceAfter(3 * gatetest.DayDuration)
	b.SubmitAndExpect("duplicate held", held, gatetest.ExternalAddress)
	b.SubmitAndExpect("copy-of-unconfirmed", unknown, gatetest.InternalAddress)
	gatetest.RequireNoError(t, b.ApplyDecision(id, approval.ActionApprove, "reviewer"))
	b.SimulateDelivery(id, item.ResultDelivered)
	b.RunMaintenanceAfter(23 * time.Hour)
	b.SubmitAndExpect("duplicate held", held, gatetest.ExternalAddress)
	b.RunMaintenanceAfter(2 * time.Hour)
	b.SubmitAndExpect("held new-recipient", held, gatetest.ExternalAddress)
}
