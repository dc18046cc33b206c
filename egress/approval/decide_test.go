package approval_test

import (
	"errors"
	"testing"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

const reviewedPolicy = `rules:
  - {name: reviewed, when: "true", action: hold, approvals: 2, group: finance, escalate_to: managers, escalate_after: 1h, expires: 2h}
`

func TestQuorumGroupAndEscalation(t *testing.T) {
	b := gatetest.NewFixture(t, reviewedPolicy)
	id := b.SubmitAndExpect("held reviewed", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	if b.ApplyDecision(id, approval.ActionApprove, "max", "managers") == nil {
		t.Error("a manager counted before the escalation")
	}
	gatetest.RequireNoError(t, b.ApplyDecision(id, approval.ActionApprove, "fay", "finance"))
	if err := b.ApplyDecision(id, approval.ActionApprove, "fay", "finance"); !errors.Is(err, item.ErrAlreadyVoted) {
		t.Errorf("a second vote gave %v", err)
	}
	b.RequireState(id, item.Held)
	b.AdvanceClock(time.Hour)
	if _, err := b.Approvals.ApplyDecision(t.Context(), approval.Decision{ID: id, Action: approval.ActionDeny, Binding: chain.Digest{1}}); !errors.Is(err, egress.ErrStale) {
		t.Errorf("a decision on other bytes gave %v", err)
	}
	gatetest.RequireNoError(t, b.ApplyDecision(id, approval.ActionApprove, "max", "managers"))
	b.AdvanceClock(2 * time.Hour)
	gatetest.RequireNoError(t, b.RunMaintenance(t.Context()))
	b.RequireState(id, item.Queued)
}

func TestExpiredHoldIsNotSent(t *testing.T) {
	b := gatetest.NewFixture(t, reviewedPolicy)
	id := b.SubmitAndExpect("held reviewed", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	gatetest.RequireNoError(t, b.ApplyDecision(id, approval.ActionApprove, "fay", "finance"))
	b.AdvanceClock(2 * time.Hour)
	if b.ApplyDecision(id, approval.ActionApprove, "finn", "finance") == nil {
		t.Error("an overdue hold was approved")
	}
	gatetest.RequireNoError(t, b.RunMaintenance(t.Context()))
	b.RequireState(id, item.Expired)
	b.SubmitAndExpect("held reviewed", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
}
