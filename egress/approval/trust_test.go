package approval_test

import (
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

func TestRecipientIsTrustedUntilRevoked(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	decision := approval.Decision{ID: b.SubmitAndExpect("held new-recipient", gatetest.ComposeMessage("a@x", gatetest.ExternalAddress, "One."), gatetest.ExternalAddress), Action: approval.ActionApprove, TrustedRecipients: []mime.Address{"kim@other.example"}}
	if _, err := b.Approvals.ApplyDecision(t.Context(), decision); err == nil {
		t.Error("an address that is not a recipient was trusted")
	}
	decision.TrustedRecipients = []mime.Address{gatetest.ExternalAddress}
	_, err := b.Approvals.ApplyDecision(t.Context(), decision)
	gatetest.RequireNoError(t, err)
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("b@x", gatetest.ExternalAddress, "Two."), gatetest.ExternalAddress)
	var trusts []approval.TrustedRecipient
	gatetest.RequireNoError(t, b.Ledger.View(func(r *ledger.Reader) error { trusts = approval.ListTrustedRecipients(r); return nil }))
	if len(trusts) != 1 || trusts[0].Address != gatetest.ExternalAddress {
		t.Fatalf("trusted recipients are %+v", trusts)
	}
	gatetest.RequireNoError(t, b.Approvals.RevokeTrust(t.Context(), trusts[0].ID, egress.Reviewer{Name: "ann"}))
	b.SubmitAndExpect("held new-recipient", gatetest.ComposeMessage("c@x", gatetest.ExternalAddress, "Three."), gatetest.ExternalAddress)
}
