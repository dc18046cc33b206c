package queue_test

import (
	"testing"

	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
)

func TestLongDowntimeHoldsQueuedMailAndDuplicates(t *testing.T) {
	for _, extraPolicy := range []string{"", "disable: [repeat]\n"} {
		b := gatetest.NewFixture(t, "review: {expires: 7d}\n"+extraPolicy)
		const keyHeader = "Outseal-Idempotency-Key: "
		sent := gatetest.ComposeMessage("", gatetest.InternalAddress, "One.", keyHeader+"a")
		b.SimulateDelivery(b.SubmitAndExpect("queued", sent, gatetest.InternalAddress), item.ResultDelivered)
		b.SimulateDelivery(b.SubmitAndExpect("queued", gatetest.ComposeMessage("", gatetest.InternalAddress, "Two.", keyHeader+"b"), gatetest.InternalAddress), item.ResultDelivered)
		queued := b.SubmitAndExpect("queued", gatetest.ComposeMessage("c@x", gatetest.InternalAddress, "Three."), gatetest.InternalAddress)
		held := b.SubmitAndExpect("held new-recipient", gatetest.ComposeMessage("d@x", gatetest.ExternalAddress, "Four."), gatetest.ExternalAddress)
		b.RunMaintenanceAfter(0)
		b.RestartAfterDowntime(31 * gatetest.DayDuration)

		b.RequireState(held, item.Expired)
		b.RequireState(queued, item.Held)
		b.SubmitAndExpect("duplicate held", gatetest.ComposeMessage("c@x", gatetest.InternalAddress, "Three."), gatetest.InternalAddress)
		gatetest.RequireNoError(t, b.ApplyDecision(queued, approval.ActionApprove, "reviewer"))
		b.RestartAfterDowntime(0)
		b.RequireState(queued, item.Queued)
		b.SubmitAndExpect("held repeat", sent, gatetest.InternalAddress)
		b.SubmitAndExpect("duplicate held", sent, gatetest.InternalAddress)
		b.SubmitAndExpect("queued", gatetest.ComposeMessage("", gatetest.InternalAddress, "Five.", keyHeader+"b"), gatetest.InternalAddress)
	}
}
