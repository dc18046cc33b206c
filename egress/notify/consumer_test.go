package notify_test

import (
	"context"
	"testing"

	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/notify"
	"github.com/outseal/outseal/ledger/chain"
)

func TestPanickingNotificationIsSkipped(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	consumer, err := notify.NewConsumer(t.Context(), b.Ledger, b.Events, "test", "test")
	gatetest.RequireNoError(t, err)
	gatetest.RequireNoError(t, b.Events.Record(t.Context(), chain.Record{Type: chain.DiskFreed}, ""))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	callCount := 0
	gatetest.RequireNoError(t, consumer.ConsumeRecords(ctx, func(uint64, []byte) (bool, error) {
		callCount++
		if callCount == 2 {
			cancel()
		}
		panic("handler")
	}))
	if recordCount := len(b.ListRecords(chain.InternalError)); recordCount != 1 {
		t.Errorf("%d INTERNAL_ERROR records, expected 1", recordCount)
	}
}
