package audit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"uuid"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/content"
)

// recordsPerBatch is the number of records that a worker checks in one ledger snapshot.
const recordsPerBatch = 1 << 12

// checkStoredData compares the stored content and message states with the verified records.
func (r *Report) checkStoredData(ctx context.Context, l *ledger.Ledger, size uint64, workers int, progress func(Progress) error) error {
	for done := uint64(0); done < size; {
		var batches []*recordBatch
		var running sync.WaitGroup
		for ; len(batches) < workers && done < size; done = min(size, done+recordsPerBatch) {
			s := &recordBatch{firstSeq: done + 1, lastSeq: min(size, done+recordsPerBatch)}
			batches = append(batches, s)
			running.Go(func() { s.err = l.ViewSequential(s.checkRecords) })
		}
		running.Wait()
		for _, s := range batches {
			r.VerifiedBlobCount, r.ErasedBlobCount = r.VerifiedBlobCount+s.verifiedCount, r.ErasedBlobCount+s.erasedCount
			if s.err != nil {
				return s.err
			}
		}
		if err := errors.Join(ctx.Err(), progress(Progress{"content", done, size})); err != nil {
			return err
		}
	}
	return l.View(checkRetainedItems)
}

// recordBatch checks the records from firstSeq to lastSeq.
type recordBatch struct {
	firstSeq, lastSeq          uint64
	verifiedCount, erasedCount uint64
	lastErasure                chain.Record
	err                        error
}

func (b *recordBatch) checkRecords(view *ledger.Reader) error {
	read := func(stored chain.ContentRef) []byte {
		data, _ := view.ReadContent(content.Name(stored)) // checkContent reports the same error.
		return data
	}
	var references []recordedContent
	var messages []uuid.UUID
	latest := map[uuid.UUID]itemState{}
	for seq, line := range view.ScanLines(b.firstSeq, b.lastSeq, ledger.Ascending) {
		record, err := chain.ParsePartialRecord(line)
		if err != nil {
			return &chain.BadRecordError{Seq: seq, Reason: "is not a well-formed record"}
		}
		for _, stored := range record.ListNestedContent(read) {
			references = append(references, recordedContent{stored, seq})
		}
		if record.Message != uuid.Nil() && !view.HasMessageRecord(record.Message, seq) {
			return &chain.BadRecordError{Seq: seq, Reason: "is missing from its message's index"}
		}
		if record.Message == uuid.Nil() || record.State == "" {
			continue
		}
		if _, seen := latest[record.Message]; !seen {
			messages = append(messages, record.Message)
		}
		latest[record.Message] = itemState{record.State, record.PayloadSHA256, record.EnvelopeSHA256}
	}
	// A message's final record is its last in some batch, and checkItem accepts a mismatch here only if a later record
	// resolves it.
	for _, id := range messages {
		if stored, _ := itemStateTable.Get(view, id[:]); stored != latest[id] {
			if err := checkItem(view, id); err != nil {
				return err
			}
		}
	}
	return b.checkContent(view, references)
}

// recordedContent is a content reference with the sequence number of its record.
type recordedContent struct {
	chain.ContentRef
	seq uint64
}

func (b *recordBatch) checkContent(view *ledger.Reader, references []recordedContent) error {
	// Sorting by key reads each block once.
	slices.SortFunc(references, func(a, b recordedContent) int {
		return cmp.Or(a.Owner.Compare(b.Owner), bytes.Compare(a.Digest[:], b.Digest[:]))
	})
	for _, p := range references {
		newError := func(reason string) error {
			return &chain.BadRecordError{Seq: p.seq, Reason: "names content " + p.Digest.String() + ", which " + reason}
		}
		switch err := view.VerifyContent(content.Name(p.ContentRef)); {
		case err == nil:
			b.verifiedCount++
		case errors.Is(err, content.ErrDigestMismatch):
			return newError("was altered")
		case !errors.Is(err, content.ErrNotFound):
			return err
		case !b.hasErasureRecord(view, p.Owner):
			return newError("is missing with no record of an erasure")
		default:
			b.erasedCount++
		}
	}
	return nil
}

// hasErasureRecord tries lastErasure first, since one retention record covers a range of owners.
func (b *recordBatch) hasErasureRecord(r *ledger.Reader, owner uuid.UUID) bool {
	if !b.lastErasure.IsErasureOf(owner) {
		b.lastErasure, _, _ = r.FindErasure(owner)
	}
	return b.lastErasure.IsErasureOf(owner)
}

// itemState contains the fields common to a stored item and its records.
type itemState struct {
	State    string       `json:"state"`
	Payload  chain.Digest `json:"payload_sha256"`
	Envelope chain.Digest `json:"envelope_sha256"`
}

// itemStateTable reads the gate's item table, decoding only the itemState fields.
var itemStateTable = ledger.NewTable[itemState]("item")

// checkItem compares the stored state of message id with its last record that has a state.
func checkItem(r *ledger.Reader, id uuid.UUID) error {
	var recorded itemState
	for _, line := range r.ScanMessageLines(id) {
		if record, _ := chain.ParsePartialRecord(line); record.State != "" && record.Message == id {
			recorded = itemState{record.State, record.PayloadSHA256, record.EnvelopeSHA256}
		}
	}
	switch stored, found := itemStateTable.Get(r, id[:]); {
	case !found:
		return newVerificationError("message %s has records but no state", id)
	case stored.State != recorded.State:
		return newVerificationError("the state of message %s is %q, but its records say %q", id, stored.State, recorded.State)
	case stored != recorded:
		return newVerificationError("message %s has a payload or envelope digest that differs from its records", id)
	}
	return nil
}

// checkRetainedItems detects pending messages without a matching record, and missing content that is exempt from retention,
// even if a retention record covers it.
func checkRetainedItems(r *ledger.Reader) error {
	var needed []uuid.UUID
	for _, kind := range []item.QueueKind{item.ReviewQueue, item.OutboundQueue, item.ErrorQueue} {
		for id := range queue.ScanQueueIDs(r, kind, ledger.Ascending) {
			if err := checkItem(r, id); err != nil {
				return err
			}
			needed = append(needed, id)
		}
	}
	for _, hold := range retention.ListLegalHolds(r) {
		if hold.MessageID != uuid.Nil() {
			needed = append(needed, hold.MessageID)
		}
	}
	for _, id := range needed {
		if len(r.ListContent(id)) == 0 {
			return newVerificationError("message %s is unfinished or under a legal hold, but its content is missing", id)
		}
	}
	return nil
}
