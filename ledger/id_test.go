package ledger

import (
	"testing"
	"testing/synctest"

	"github.com/outseal/outseal/ledger/chain"
)

func TestIDsAreMonotonicAfterClockRollback(t *testing.T) {
	last := NewID()
	// The synctest clock starts in the year 2000.
	synctest.Test(t, func(t *testing.T) {
		for range 10_000 {
			id := NewOwnerID(chain.ClassContext)
			if id.Compare(last) <= 0 || chain.GetClass(id) != chain.ClassContext {
				t.Fatalf("%s follows %s", id, last)
			}
			last = id
		}
	})
}
