package history_test

import (
	"testing"
	"time"

	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/ledger"
)

func TestRateCounterUsesSlidingWindows(t *testing.T) {
	f := newLedgerFixture(t)
	var cached history.RateCounter
	for _, c := range []struct {
		elapsed        time.Duration
		recipientCount int
		// expected has the counts of the last hour and of the last day.
		expected [2]int
	}{
		{0, 1, [2]int{1, 1}},
		{0, 2, [2]int{3, 3}},
		{59 * time.Minute, 4, [2]int{7, 7}},
		{61 * time.Minute, 8, [2]int{12, 15}},
		{24*time.Hour + time.Minute, 16, [2]int{16, 28}},
		{23 * time.Hour, 32, [2]int{48, 60}}, // A clock rollback loses no count.
		{50 * time.Hour, 1, [2]int{1, 1}},
	} {
		f.elapsed.Store(int64(c.elapsed))
		f.runTransaction(func(tx *ledger.Tx) { cached.AddRecipients(tx, "agent", c.recipientCount) })
		f.runTransaction(func(tx *ledger.Tx) { cached.AddRecipients(tx, "agent2", 100) })
		for name, rates := range map[string]*history.RateCounter{"cached": &cached, "reloaded": {}} {
			f.runTransaction(func(tx *ledger.Tx) {
				if actual := [2]int{rates.CountRecentRecipients(tx, "agent", time.Hour), rates.CountRecentRecipients(tx, "agent", 24*time.Hour)}; actual != c.expected {
					t.Errorf("%s counts at %s: %v, expected %v", name, c.elapsed, actual, c.expected)
				}
			})
		}
	}
}
