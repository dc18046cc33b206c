package queue

import (
	"context"
	"slices"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// Pause stops all mail of one agent, or of every agent if Agent is empty.
type Pause struct {
	Agent string    `json:"agent,omitempty"`
	By    string    `json:"by"`
	Since time.Time `json:"since"`
}

// pauseTable has one entry, which the Queue caches.
var pauseTable = ledger.NewTable[[]Pause]("pauses")

// ListPauses returns the active pauses.
func ListPauses(r *ledger.Reader) []Pause {
	pauses, _ := pauseTable.Get(r, nil)
	return pauses
}

// IsPaused reports whether agent is paused. Outside a transaction, the result may be stale.
func (q *Queue) IsPaused(agent string) bool {
	return slices.ContainsFunc(*q.pauses.Load(), func(p Pause) bool { return p.Agent == "" || p.Agent == agent })
}

// PauseSending holds the mail of agent, or of all agents if it is "", and returns the number of queued items that it held.
// No attempt commits after its record; one committed earlier may still finish.
func (q *Queue) PauseSending(ctx context.Context, agent string, reviewer egress.Reviewer, note string) (held int, err error) {
	err = q.updatePauses(ctx, reviewer.NewTypedRecord(chain.SendingPaused), agent, note, func(pauses []Pause, now time.Time) []Pause {
		if slices.ContainsFunc(pauses, func(p Pause) bool { return p.Agent == agent }) {
			return pauses
		}
		return append(pauses, Pause{agent, reviewer.Name, now})
	})
	if err != nil {
		return 0, err
	}
	return q.TransitionQueueItems(ctx, item.OutboundQueue, func(it *item.Item) bool {
		return it.State == item.Queued && q.IsPaused(it.Agent)
	}, func(_ *ledger.Tx, it *item.Item) (chain.Record, error) {
		err := it.HoldForPause()
		return newPauseHoldRecord(it), err
	})
}

// ResumeSending ends the pause of agent, or every pause if it is "", and returns the number of requeued items.
func (q *Queue) ResumeSending(ctx context.Context, agent string, reviewer egress.Reviewer, note string) (queued int, err error) {
	err = q.updatePauses(ctx, reviewer.NewTypedRecord(chain.SendingResumed), agent, note, func(pauses []Pause, _ time.Time) []Pause {
		return slices.DeleteFunc(pauses, func(p Pause) bool { return agent == "" || p.Agent == agent })
	})
	if err != nil {
		return 0, err
	}
	return q.requeueResumedItems(ctx)
}

// updatePauses appends no record if change does not modify the pauses.
func (q *Queue) updatePauses(ctx context.Context, r chain.Record, agent, note string, change func([]Pause, time.Time) []Pause) error {
	return q.ledger.Update(ctx, func(tx *ledger.Tx) error {
		before := ListPauses(&tx.Reader)
		if after := change(slices.Clone(before), tx.Now()); len(after) != len(before) {
			pauseTable.Put(tx, nil, after)
			tx.OnApplied(func() { q.pauses.Store(&after) })
			r.Agent = agent
			q.events.AppendWithNote(tx, r, note)
		}
		return nil
	})
}

func newPauseHoldRecord(it *item.Item) chain.Record {
	r := NewItemRecord(it, chain.MessageHeld)
	r.Cause, r.Rules = string(egress.SendingPaused), []string{item.PausedRule}
	return r
}

// commitUnlessPaused commits fn or, if the agent is paused, holds the item and returns ErrNotQueued.
func (d *Delivery) commitUnlessPaused(ctx context.Context, fn func(*ledger.Tx) error) error {
	var heldForPause bool
	err := d.queue.ledger.Update(ctx, func(tx *ledger.Tx) error {
		heldForPause = d.queue.IsPaused(d.Item.Agent)
		if !heldForPause {
			return fn(tx)
		}
		it, err := d.updateItem(tx, (*item.Item).HoldForPause)
		tx.Append(newPauseHoldRecord(&it))
		return err
	})
	if err == nil && heldForPause {
		return ErrNotQueued
	}
	return err
}

// requeueResumedItems also runs at startup, in case the previous process crashed in ResumeSending.
func (q *Queue) requeueResumedItems(ctx context.Context) (int, error) {
	return q.TransitionQueueItems(ctx, pausedQueue, func(it *item.Item) bool {
		return it.State == item.Held && it.HeldForPause && !q.IsPaused(it.Agent)
	}, func(_ *ledger.Tx, it *item.Item) (chain.Record, error) {
		it.RequeueAfterPause()
		r := NewItemRecord(it, chain.MessageRequeued)
		r.Cause = "resumed"
		return r, nil
	})
}
