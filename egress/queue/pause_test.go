package queue_test

import (
	"errors"
	"strings"
	"testing"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger/chain"
)

func TestPauseHoldsQueuedAndNewMail(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	queued := b.SubmitAndExpect("queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	inProgress, err := b.Queue.BeginDelivery(queued)
	gatetest.RequireNoError(t, err)
	heldID := b.SubmitAndExpect("held new-recipient", gatetest.ComposeMessage("b@x", gatetest.ExternalAddress, "Two."), gatetest.ExternalAddress)
	if n, err := b.Queue.PauseSending(t.Context(), "support", egress.Reviewer{Name: "ann"}, ""); n != 1 || err != nil {
		t.Fatal(n, err)
	}
	if inProgress.Commit(t.Context(), chain.Digest{1}, "") == nil || b.ApplyDecision(queued, approval.ActionApprove, "ann") == nil {
		t.Error("paused mail was committed or approved")
	}
	b.Restart()
	later := b.SubmitAndExpect("held paused", gatetest.ComposeMessage("c@x", gatetest.InternalAddress, "Three."), gatetest.InternalAddress)
	denied := b.SubmitAndExpect("held paused", gatetest.ComposeMessage("d@x", gatetest.InternalAddress, "Four."), gatetest.InternalAddress)
	gatetest.RequireNoError(t, errors.Join(b.ApplyDecision(denied, approval.ActionDeny, "ann"), b.ApplyDecision(heldID, approval.ActionApprove, "ann")))
	if _, err := b.Queue.BeginDelivery(heldID); !errors.Is(err, queue.ErrNotQueued) {
		t.Errorf("mail approved during a pause gave %v", err)
	}
	b.Agent = "sales"
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("e@x", gatetest.InternalAddress, "Five."), gatetest.InternalAddress)
	if n, err := b.Queue.ResumeSending(t.Context(), "", egress.Reviewer{Name: "ann"}, ""); n != 3 || err != nil {
		t.Fatal(n, err)
	}
	for _, id := range []uuid.UUID{queued, heldID, later} {
		b.SimulateDelivery(id, item.ResultDelivered)
	}
	b.RequireState(denied, item.Denied)
}

func TestPauseNoteMasksConfiguredCredential(t *testing.T) {
	const credential = "vK8q2LmZx7Tp4RwY"
	b := gatetest.NewFixture(t, "")
	b.Credentials.Register("upstream_password", credential)
	_, err := b.Queue.PauseSending(t.Context(), "", egress.Reviewer{Name: "operator"}, "Rotating "+credential)
	gatetest.RequireNoError(t, err)
	if stored := b.ReadOwnedContent(b.ListRecords(chain.SendingPaused)[0].Owner()); strings.Contains(stored, credential) || !strings.Contains(stored, "Rotating") {
		t.Errorf("the stored note is %s", stored)
	}
}
