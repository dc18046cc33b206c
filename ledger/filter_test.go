package ledger

import (
	"encoding/binary"
	"testing"
	"time"
)

var sparseTable = NewTable[int]("rare").WithBloomFilter()

func encodeIntKey(n int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

func TestSparseTableFindsEveryKey(t *testing.T) {
	const keysPerOpen = filterPageSize + 7
	dir, written := t.TempDir(), 0
	for range 2 {
		l := createLedger(t, dir, Options{})
		// Keys are written and queried before, while and after the older ones are loaded.
		for loaded, end := false, written+keysPerOpen; !loaded || written < end; time.Sleep(time.Millisecond) {
			requireNoError(t, l.Update(t.Context(), func(tx *Tx) error {
				if state := l.filter.isLoadedByPrefix[string(sparseTable.prefix)]; state != nil {
					loaded = state.Load()
				}
				for stop := min(written+5000, end); written < stop; written++ {
					sparseTable.Put(tx, encodeIntKey(written), written)
				}
				// The last iteration queries every key; earlier iterations query a sample.
				step := 101
				if loaded && written == end {
					step = 1
				}
				for n := 0; n < written+100; n += step {
					if actual, found := sparseTable.Get(&tx.Reader, encodeIntKey(n)); found != (n < written) || found && actual != n {
						t.Fatalf("key %d of %d gives %d, %t", n, written, actual, found)
					}
				}
				return nil
			}))
		}
		skippedCount := 0
		for n := range 1000 {
			if l.filter.isDefinitelyAbsent(l, sparseTable.prefix, sparseTable.encodeEntryKey(encodeIntKey(written+n))) {
				skippedCount++
			}
		}
		requireNoError(t, l.Close())
		if skippedCount < 990 {
			t.Errorf("only %d of 1000 look-ups for absent keys were spared", skippedCount)
		}
	}
}
