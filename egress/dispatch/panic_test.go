package dispatch

import (
	"context"
	"testing"
	"time"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger/chain"
)

func TestTransportPanicFailsOnlyItsMessage(t *testing.T) {
	runWithFixture(t, func(o *dispatchFixture) {
		send := o.transport
		o.transport = func(ctx context.Context, d *queue.Delivery) error {
			switch d.Item.Agent {
			case "after-commit":
				requireNoError(t, d.Commit(ctx, d.Item.PayloadSHA256, ""))
				panic("after commit")
			case "before-commit":
				panic("before commit")
			}
			return send(ctx, d)
		}
		// More panics than workers on one route.
		const panicCount = 25
		for range panicCount {
			id := o.submitMail("before-commit", "")
			o.advanceClock(time.Second)
			o.requireState(item.Failed, id)
		}
		committed, healthy := o.submitMail("after-commit", ""), o.submitMail("support", "")
		o.advanceClock(time.Minute)
		o.requireState(item.Unknown, committed)
		o.requireState(item.Sent, healthy)
		o.assertDeliveredOnce(1)
		o.assertRecordCount(chain.InternalError, panicCount+1, panicCount+1)
	})
}
