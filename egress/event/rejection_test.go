package event_test

import (
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger/chain"
)

func TestRateLimitedRejectionsAreCounted(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	for range 3000 {
		b.Events.RecordRejection(t.Context(), egress.Caller{}, egress.Refusal{Cause: egress.LoginFailed, Text: "wrong token"})
	}
	gatetest.RequireNoError(t, b.RunMaintenance(t.Context()))
	records, total := b.ListRecords(chain.InputRejected), 0
	for _, r := range records {
		total += max(1, r.Count)
	}
	if total != 3000 || len(records) > 1500 {
		t.Errorf("%d records count %d rejections", len(records), total)
	}
}
