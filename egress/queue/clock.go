package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// ObserveClock records a step of the wall clock, if any, and shifts the deadlines of unfinished mail by it. Call it before
// the first submission; maintenance and content expiry also do this.
func (q *Queue) ObserveClock(ctx context.Context) error {
	return q.ledger.Update(ctx, func(tx *ledger.Tx) error {
		q.ApplyClockStep(tx)
		return nil
	})
}

// ApplyClockStep is ObserveClock inside tx.
func (q *Queue) ApplyClockStep(tx *ledger.Tx) ledger.Timeline {
	observation := tx.ObserveClock()
	if observation.Step == 0 {
		return observation.Timeline
	}
	if observation.IsAfterLongDowntime {
		holdMailAfterDowntime(tx)
	} else {
		shiftDeadlines(tx, observation)
	}
	direction := "forward"
	if observation.Step < 0 {
		direction = "backward"
	}
	record := q.events.AppendWithNote(tx, chain.Record{Type: chain.ClockStepped, Cause: direction},
		fmt.Sprintf("the clock stepped %s by %v", direction, observation.Step.Abs().Round(time.Second)))
	tx.OnApplied(func() { q.events.LogAlert(record) })
	return observation.Timeline
}

// shiftDeadlines preserves the remaining time of each hold and of each delivery's retries.
func shiftDeadlines(tx *ledger.Tx, observation ledger.ClockObservation) {
	isAfterStep := func(t time.Time) bool {
		return !t.After(tx.Now()) && tx.Now().Sub(t) <= observation.Elapsed
	}
	for _, queue := range []item.QueueKind{item.ReviewQueue, item.OutboundQueue} {
		for _, id := range slices.Collect(ScanQueueIDs(&tx.Reader, queue, ledger.Ascending)) {
			it, found := itemTable.Get(&tx.Reader, id[:])
			if !found {
				continue
			}
			before := computeIndexKeys(&it)
			if !it.Expires.IsZero() && !isAfterStep(it.Received) {
				it.Expires = it.Expires.Add(observation.Step)
			}
			if !it.ReleasedAt.IsZero() && !isAfterStep(it.ReleasedAt) {
				it.ReleasedAt = it.ReleasedAt.Add(observation.Step)
			}
			// A new revision would invalidate deliveries and approvals in progress.
			it.Revision--
			saveItem(tx, &it, before)
		}
	}
}

// holdMailAfterDowntime holds the mail that would be sent without a further review, since it may be over 30 days old.
func holdMailAfterDowntime(tx *ledger.Tx) {
	for _, queue := range []item.QueueKind{pausedQueue, item.OutboundQueue, item.ErrorQueue} {
		for _, id := range slices.Collect(ScanQueueIDs(&tx.Reader, queue, ledger.Ascending)) {
			it, _ := itemTable.Get(&tx.Reader, id[:])
			before := computeIndexKeys(&it)
			if !it.HoldAfterDowntime() {
				continue
			}
			if envelope, err := LoadEnvelope(&tx.Reader, &it); err == nil {
				history.IncrementHoldCounts(tx, it.Agent, envelope.To)
			}
			saveItem(tx, &it, before)
			r := NewItemRecord(&it, chain.MessageHeld)
			r.Cause, r.Rules = item.LongDowntimeRule, it.Rules
			r.DetailSHA256 = ledger.PutJSON(tx, it.ID, egress.DecisionDetail{Note: "the server started more than 30 days after it stopped, so the message may be out of date"})
			tx.Append(r)
		}
	}
}

// startDuplicateWindow starts the duplicate window of an item that moved from queue previous to NoQueue. For an item that
// finishes within a minute, the window starts at its receipt.
func startDuplicateWindow(tx *ledger.Tx, it *item.Item, previous item.QueueKind) {
	if previous != item.NoQueue && it.State.QueueKind() == item.NoQueue && tx.Now().Sub(it.Received).Abs() > time.Minute {
		it.MonotonicSettled = tx.MonotonicNow().Unix()
	}
}
