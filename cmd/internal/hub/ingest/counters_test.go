package ingest

import (
	"maps"
	"math"
	"testing"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger/chain"
)

func TestCountRecordClampsRecipientsAndTime(t *testing.T) {
	deltas := counterDeltas{}
	for _, recipientCount := range []int{-5, 2, math.MaxInt32} {
		deltas.countRecord(&chain.Record{
			Type: chain.MessageQueued, Message: uuid.New(), ReceivedSHA256: chain.Sum(nil), Time: time.Now().Add(48 * time.Hour), RecipientCount: recipientCount,
		})
	}
	totals := map[string]int64{}
	for key, count := range deltas {
		totals[key.kind] += count
		if key.unixTime > time.Now().Unix() {
			t.Errorf("counter %+v is in the future", key)
		}
	}
	if expected := (map[string]int64{RecipientCounterKind: 2 + egress.MaxRecipients, VolumeCounterKind: 3}); !maps.Equal(totals, expected) {
		t.Errorf("totals = %v, expected %v", totals, expected)
	}
}
