package event

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// RejectionDetail is the detail of an INPUT_REJECTED record.
type RejectionDetail struct {
	Text   string `json:"text"`
	Client string `json:"client,omitempty"`
}

// RecordRejection records input that never became a message. Above the rate limit only counts are recorded, so that
// rejections cannot fill the disk.
func (rec *Recorder) RecordRejection(ctx context.Context, caller egress.Caller, refusal egress.Refusal) {
	if rec.ledger.CheckWritable() != nil || !rec.rejectionLimiter.Allow() {
		rec.rejectionLimiter.incrementCount(rejectionKey{caller.Agent, refusal.Cause})
		return
	}
	detail := RejectionDetail{rec.credentials.Detector().Mask(refusal.Text), caller.RemoteAddress}
	err := rec.ledger.Update(context.WithoutCancel(ctx), func(tx *ledger.Tx) error {
		id := ledger.NewID()
		tx.Append(chain.Record{
			ID: id, Type: chain.InputRejected, Actor: caller.FormatActor(), Agent: caller.Agent, Run: caller.RunID,
			Cause: string(refusal.Cause), DetailSHA256: ledger.PutJSON(tx, id, detail),
		})
		return nil
	})
	if err != nil {
		rec.log.Error("a rejection was not recorded", "cause", refusal.Cause, "error", err)
	}
}

type rejectionKey struct {
	agent string
	cause egress.Cause
}

type rejectionLimiter struct {
	*rate.Limiter
	mu     sync.Mutex
	counts map[rejectionKey]int
}

func (l *rejectionLimiter) incrementCount(kind rejectionKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[kind]++
}

// FlushRejectionCounts records the counts of the rejections that exceeded the rate limit.
func (rec *Recorder) FlushRejectionCounts(tx *ledger.Tx) {
	l := &rec.rejectionLimiter
	l.mu.Lock()
	defer l.mu.Unlock()
	for kind, n := range l.counts {
		tx.Append(chain.Record{
			Type: chain.InputRejected, Actor: egress.Caller{Agent: kind.agent}.FormatActor(), Agent: kind.agent,
			Cause: string(kind.cause), Count: n,
		})
	}
	clear(l.counts)
}
