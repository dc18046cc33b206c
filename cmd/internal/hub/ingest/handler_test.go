package ingest

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestMemoryLimiterBoundsBytesAndBodiesPerLedger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newMemoryLimiter(10)
		requireAcquire := func(ledgerID, byteCount int64, expected error) (release func()) {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			release, err := limiter.acquire(ctx, ledgerID, byteCount)
			if !errors.Is(err, expected) {
				t.Fatalf("acquire(ledger %d, %d bytes) = %v, expected %v", ledgerID, byteCount, err, expected)
			}
			return release
		}
		release := requireAcquire(1, 6, nil)
		requireAcquire(1, 1, context.DeadlineExceeded)
		requireAcquire(2, 5, context.DeadlineExceeded)
		requireAcquire(2, 4, nil)
		release()
		requireAcquire(1, 6, nil)
	})
}
