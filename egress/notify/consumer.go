package notify

import (
	"context"
	"errors"
	"time"

	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/backoff"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/panics"
)

// maxCursorLag limits the unhandled records that are read again after a crash.
const maxCursorLag = 10_000

var consumerBackoff = backoff.Policy{Min: time.Second, Max: 5 * time.Minute}

var cursorTable = ledger.NewTable[uint64]("cursor")

// Consumer reads ledger records in order and stores the last processed sequence number.
type Consumer struct {
	ledger    *ledger.Ledger
	events    *event.Recorder
	cursorKey ledger.IndexKey
	// label identifies the consumer in records.
	label                  string
	processedSeq, savedSeq uint64
}

// NewConsumer returns the consumer for identity, such as a URL, which is not stored. A new consumer starts at the end of the
// ledger.
func NewConsumer(ctx context.Context, l *ledger.Ledger, events *event.Recorder, identity, label string) (*Consumer, error) {
	o := &Consumer{ledger: l, events: events, cursorKey: l.ComputeIndexKey("outlet", identity), label: label}
	return o, l.Update(ctx, func(tx *ledger.Tx) error {
		var known bool
		o.processedSeq, known = cursorTable.Get(&tx.Reader, o.cursorKey[:])
		if !known {
			o.processedSeq = l.Size()
			cursorTable.Put(tx, o.cursorKey[:], o.processedSeq)
		}
		o.savedSeq = o.processedSeq
		return nil
	})
}

// ConsumeRecords calls handle with every new record; handle reports whether it acted on it. It returns nil when ctx is done.
func (c *Consumer) ConsumeRecords(ctx context.Context, handle func(seq uint64, line []byte) (handled bool, err error)) error {
	err := c.ledger.FollowRecords(ctx, c.processedSeq+1, func(seq uint64, line []byte) error {
		if seq <= c.processedSeq {
			return nil
		}
		handled, err := c.callHandler(handle, seq, line)
		if err != nil {
			return err
		}
		c.AdvanceCursor(seq)
		if handled || c.processedSeq-c.savedSeq >= maxCursorLag {
			return c.saveCursor()
		}
		return nil
	})
	if ctx.Err() != nil {
		err = nil
	}
	return errors.Join(err, c.saveCursor())
}

// callHandler calls handle, and skips the record if it panics.
func (c *Consumer) callHandler(handle func(uint64, []byte) (bool, error), seq uint64, line []byte) (handled bool, err error) {
	err = panics.Catch(func() (err error) {
		handled, err = handle(seq, line)
		return err
	})
	caught, panicked := errors.AsType[*panics.Error](err)
	if !panicked {
		return handled, err
	}
	// A handler that panics on every record must not generate INTERNAL_ERROR records in a loop.
	if chain.Type(chain.ExtractField(line, "type")) == chain.InternalError {
		c.events.Logger().Error("an INTERNAL_ERROR notification was skipped", "to", c.label, "seq", seq, "error", caught)
	} else {
		c.events.RecordPanic("notification", caught)
	}
	return true, nil
}

// AdvanceCursor marks the records up to seq as processed, for a handler that reads ahead.
func (c *Consumer) AdvanceCursor(seq uint64) { c.processedSeq = max(c.processedSeq, seq) }

func (c *Consumer) saveCursor() error {
	c.savedSeq = c.processedSeq
	return c.ledger.UpdateAsync(func(tx *ledger.Tx) error {
		cursorTable.Put(tx, c.cursorKey[:], c.processedSeq)
		return nil
	})
}

// RetryWithBackoff calls send until it succeeds or ctx is done, and records the start and end of an outage.
func (c *Consumer) RetryWithBackoff(ctx context.Context, send func() error) error {
	for attempt := range consumerBackoff.Attempts(ctx) {
		err := send()
		switch first := attempt == 0; {
		case err == nil && first:
			return nil
		case err == nil:
			return c.events.Record(context.WithoutCancel(ctx), chain.Record{Type: chain.NoticeUp, Host: c.label}, "")
		case ctx.Err() != nil:
			return ctx.Err()
		case first:
			c.events.Logger().Error("a notification failed and will be retried", "to", c.label, "error", err)
			if err := c.events.Record(ctx, chain.Record{Type: chain.NoticeDown, Host: c.label}, err.Error()); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}
