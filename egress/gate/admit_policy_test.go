package gate_test

import (
	"testing"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
)

func TestOnlyReleasedMailAddsThreadParticipants(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	const reply = "In-Reply-To: <a@x>"
	first := b.SubmitAndExpect("held new-recipient", gatetest.ComposeMessage("a@x", gatetest.ExternalAddress, "One."), gatetest.ExternalAddress)
	gatetest.RequireNoError(t, b.ApplyDecision(b.SubmitAndExpect("held new-recipient follows-hold", gatetest.ComposeMessage("b@x", gatetest.ExternalAddress, "Two.", reply), gatetest.ExternalAddress), approval.ActionWithdraw, "ann"))
	gatetest.RequireNoError(t, b.ApplyDecision(first, approval.ActionApprove, "ann"))
	b.Restart()
	second := b.SubmitAndExpect("queued", gatetest.ComposeMessage("c@x", gatetest.ExternalAddress, "Three.", reply), gatetest.ExternalAddress)
	if b.LoadItem(second).Thread != b.LoadItem(first).Thread {
		t.Error("the reply is in another thread")
	}
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("d@x", gatetest.ExternalAddress, "Four.", "References: <unknown@x> <c@x>"), gatetest.ExternalAddress)
	b.SubmitAndExpect("held new-recipient", gatetest.ComposeMessage("e@x", "kim@stranger.example", "Five.", reply), "kim@stranger.example")
	b.Agent = "sales"
	b.SubmitAndExpect("held new-recipient", gatetest.ComposeMessage("f@x", gatetest.ExternalAddress, "Six.", reply), gatetest.ExternalAddress)
}

func TestDenialHoldsLaterMailWithinWindow(t *testing.T) {
	b := gatetest.NewFixture(t, "trusted_recipients: ["+gatetest.ExternalAddress+"]")
	gatetest.RequireNoError(t, b.ApplyDecision(b.SubmitAndExpect("held bcc", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.ExternalAddress), approval.ActionDeny, "ann"))
	gatetest.RequireNoError(t, b.ApplyDecision(b.SubmitAndExpect("held follows-hold", gatetest.ComposeMessage("b@x", gatetest.ExternalAddress, "Two."), gatetest.ExternalAddress), approval.ActionWithdraw, "ann"))
	b.AdvanceClock(25 * time.Hour)
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("c@x", gatetest.ExternalAddress, "Three."), gatetest.ExternalAddress)
}

func TestRateLimitPersistsAcrossRestartsAndClockSteps(t *testing.T) {
	b := gatetest.NewFixture(t, "limits: {recipients: 3, window: 5m}")
	send := func(expected string) {
		t.Helper()
		b.SubmitAndExpect(expected, gatetest.ComposeMessage("", gatetest.InternalAddress, uuid.New().String()), gatetest.InternalAddress)
	}
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("", gatetest.InternalAddress, "One."), gatetest.InternalAddress, "boss@corp.example", gatetest.InternalAddress)
	b.AdvanceClock(time.Minute)
	send("queued")
	b.Restart()
	send("held mass-mail")
	b.AdvanceClock(-time.Hour)
	send("held mass-mail")
	b.Restart()
	send("held mass-mail")
	b.AdvanceClock(6 * time.Minute)
	send("queued")
}
