package ledger

import (
	"context"
	"runtime"
	"sync"
)

type writePosition struct{ batchCount, recordCount uint64 }

// groupCommitter tracks the written and the durable position. One goroutine syncs whenever they differ, so writers share
// each sync and a single writer waits for no timer.
type groupCommitter struct {
	mu              sync.Mutex
	writtenPosition writePosition
	syncedPosition  writePosition
	err             error
	// currentSyncDone is closed when the sync in progress, up to syncTarget, ends; nextSyncDone is closed when the following
	// one ends.
	currentSyncDone, nextSyncDone chan struct{}
	syncTarget                    writePosition

	syncRequests chan struct{}
	stopped      chan struct{}
}

func newGroupCommitter() *groupCommitter {
	return &groupCommitter{nextSyncDone: make(chan struct{}), syncRequests: make(chan struct{}, 1), stopped: make(chan struct{})}
}

func (c *groupCommitter) start(records uint64, sync func(recordCount uint64) error) {
	c.writtenPosition.recordCount, c.syncedPosition.recordCount = records, records
	go func() {
		defer close(c.stopped)
		for range c.syncRequests {
			// Yield so that runnable writers join this sync. Without runnable writers, Gosched returns immediately.
			runtime.Gosched()
			if c.beginSync() {
				c.endSync(sync(c.syncTarget.recordCount)) // Only this goroutine writes syncTarget.
			}
		}
	}()
}

func (c *groupCommitter) beginSync() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil || c.writtenPosition == c.syncedPosition {
		return false
	}
	c.currentSyncDone, c.nextSyncDone, c.syncTarget = c.nextSyncDone, make(chan struct{}), c.writtenPosition
	return true
}

func (c *groupCommitter) endSync(err error) {
	if err != nil {
		c.stopWithError(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.syncedPosition = c.syncTarget
		close(c.currentSyncDone)
		c.currentSyncDone = nil
	}
}

// stopWithError stops the committer permanently and wakes all waiters.
func (c *groupCommitter) stopWithError(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return
	}
	c.err = err
	close(c.nextSyncDone)
	if c.currentSyncDone != nil {
		close(c.currentSyncDone)
	}
}

// stop ends the goroutine. Nothing may be written during or after it.
func (c *groupCommitter) stop() {
	close(c.syncRequests)
	<-c.stopped
	c.stopWithError(ErrClosed)
}

// recordBatch registers a written batch, after which the ledger has the given number of records.
func (c *groupCommitter) recordBatch(records uint64) {
	c.mu.Lock()
	c.writtenPosition = writePosition{c.writtenPosition.batchCount + 1, records}
	c.mu.Unlock()
	select {
	case c.syncRequests <- struct{}{}:
	default:
	}
}

func (c *groupCommitter) getWrittenPosition() writePosition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writtenPosition
}

func (c *groupCommitter) getSyncedPosition() (synced writePosition, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.syncedPosition, c.err
}

func (p writePosition) isAtLeast(q writePosition) bool {
	return p.batchCount >= q.batchCount && p.recordCount >= q.recordCount
}

func (c *groupCommitter) waitForSync(p writePosition) error {
	return c.waitForSyncContext(context.Background(), p)
}

func (c *groupCommitter) waitForSyncContext(ctx context.Context, p writePosition) error {
	for {
		c.mu.Lock()
		done, err, syncDone := c.syncedPosition.isAtLeast(p), c.err, c.nextSyncDone
		if c.currentSyncDone != nil && c.syncTarget.isAtLeast(p) {
			syncDone = c.currentSyncDone
		}
		c.mu.Unlock()
		if done {
			return nil
		} else if err != nil {
			return err
		}
		select {
		case <-syncDone:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
