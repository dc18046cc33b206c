package history_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/outseal/outseal/ledger"
)

// ledgerFixture is a ledger with a fake clock.
type ledgerFixture struct {
	t       *testing.T
	ledger  *ledger.Ledger
	elapsed atomic.Int64
}

func newLedgerFixture(t *testing.T) *ledgerFixture {
	f, startTime := &ledgerFixture{t: t}, time.Now().Truncate(time.Second)
	l, err := ledger.Open(t.TempDir(), ledger.Options{CreateIfMissing: true, Now: func() time.Time { return startTime.Add(time.Duration(f.elapsed.Load())) }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	f.ledger = l
	return f
}

func (f *ledgerFixture) runTransaction(fn func(*ledger.Tx)) {
	f.t.Helper()
	if err := f.ledger.UpdateAsync(func(tx *ledger.Tx) error { fn(tx); return nil }); err != nil {
		f.t.Fatal(err)
	}
}
