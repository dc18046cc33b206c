package calls

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/content"
	"github.com/outseal/outseal/mime"
)

// ErrNotFound means that no model call has the id.
var ErrNotFound = errors.New("no such model call")

// detailDigestTable maps a call ID to the digest of its document.
var detailDigestTable = ledger.NewTable[chain.Digest]("model-call")

// Index names a secondary index of an agent's calls.
type Index string

// Secondary indexes. All except IndexByAgent take a key.
const (
	IndexByAgent    Index = "model-call"
	IndexByReply    Index = "model-reply"
	IndexByToolCall Index = "tool-call"
	// IndexByToolResult maps a ToolCall.Key to the first call whose request contains its result.
	IndexByToolResult Index = "tool-result"
)

// ComputeKey returns the blind index key for agent and key.
func (i Index) ComputeKey(r *ledger.Reader, agent, key string) ledger.IndexKey {
	return r.ComputeIndexKey(string(i), agent, key)
}

// StagedDocument is an encoded document that is not yet committed.
type StagedDocument struct {
	staged *ledger.StagedContent
	Digest chain.Digest
	size   int64
}

// StageDocument encodes v in the ledger's salted document format and stages it for owner.
func StageDocument[T any](l *ledger.Ledger, owner uuid.UUID, v T) (StagedDocument, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(struct {
		Salt  string `json:"salt"`
		Value T      `json:"value"`
	}{rand.Text(), v}); err != nil {
		return StagedDocument{}, err
	}
	digest := chain.Sum(data.Bytes())
	staged, err := l.Content.Stage(content.Name{Owner: owner, Digest: digest}, data.Bytes())
	return StagedDocument{staged, digest, int64(data.Len())}, err
}

// Release deletes the document unless it was committed.
func (d StagedDocument) Release(l *ledger.Ledger) {
	if d.staged != nil {
		l.Content.Release(d.staged)
	}
}

// PendingRecord is a completed call with its new segments and index values.
type PendingRecord struct {
	Call
	NewSegments        StagedDocument
	ToolResultKeys     []string
	MentionedAddresses []mime.Address
}

// AppendRecord appends the call's record, and returns the stored byte count. It does not wait for the sync.
func (p *PendingRecord) AppendRecord(l *ledger.Ledger) (int64, error) {
	detail, err := StageDocument(l, p.ID, &p.Call)
	if err != nil {
		return 0, err
	}
	defer detail.Release(l)
	record := chain.Record{
		ID: p.ID, Type: chain.ModelCalled, Actor: "agent:" + p.Agent, Agent: p.Agent, Run: p.RunID, Ref: p.RequestRecordID,
		Channel: p.Format, Host: p.Host, Status: p.Status, PayloadSHA256: p.ContextSHA256, DetailSHA256: detail.Digest,
	}
	if p.IsTrimmed {
		record.Cause = "trimmed"
	}
	size := detail.size + p.NewSegments.size
	return size, l.UpdateAsync(func(tx *ledger.Tx) error {
		tx.PutContent(detail.staged)
		if p.NewSegments.staged != nil {
			tx.PutContent(p.NewSegments.staged)
		}
		detailDigestTable.Put(tx, p.ID[:], detail.Digest)
		p.writeIndexes(tx)
		addUsage(tx, p.ID, size)
		tx.Append(record)
		return nil
	})
}

func (p *PendingRecord) writeIndexes(tx *ledger.Tx) {
	r := &tx.Reader
	tx.AddIndexEntry(IndexByAgent.ComputeKey(r, p.Agent, ""), p.ID)
	if p.Reply.ID != "" {
		tx.AddIndexEntry(IndexByReply.ComputeKey(r, p.Agent, p.Reply.ID), p.ID)
	}
	for _, t := range p.Reply.ToolCalls {
		if t.ID != "" {
			tx.AddIndexEntry(IndexByToolCall.ComputeKey(r, p.Agent, t.ID), p.ID)
		}
	}
	for _, key := range p.ToolResultKeys {
		tx.AddIndexEntry(IndexByToolResult.ComputeKey(r, p.Agent, key), p.ID)
	}
	for _, a := range p.MentionedAddresses {
		tx.AddIndexEntry(history.DeriveMentionKey(r, a), p.ID)
	}
}

// LoadCall returns a call, checked against its digest.
func LoadCall(r *ledger.Reader, id uuid.UUID) (Call, error) {
	digest, found := detailDigestTable.Get(r, id[:])
	if !found {
		return Call{}, fmt.Errorf("%w: %s", ErrNotFound, id)
	}
	call, err := ledger.ReadJSON[Call](r, id, digest)
	if err != nil {
		return Call{}, fmt.Errorf("model call %s: %w", id, err)
	}
	return call, nil
}

// ListIDsBetween yields the IDs under indexKey that were created between from and until, newest first.
func ListIDsBetween(r *ledger.Reader, indexKey ledger.IndexKey, from, until time.Time) iter.Seq[uuid.UUID] {
	return r.LookupBetween(indexKey, chain.ComputeMinID(from), chain.ComputeMinID(until.Add(time.Millisecond)))
}

// LoadNewSegments returns the segments that call stores itself.
func LoadNewSegments(r *ledger.Reader, call *Call) ([]Segment, error) {
	if call.Layout.NewSegmentsSHA256.IsZero() {
		return nil, nil
	}
	return ledger.ReadJSON[[]Segment](r, call.ID, call.Layout.NewSegmentsSHA256)
}

// LoadContext returns all segments of call. Those of an erased base have IsMissing set.
func LoadContext(r *ledger.Reader, call *Call) ([]Segment, error) {
	var base []Segment
	if call.Layout.BaseCallID != uuid.Nil() {
		earlier, err := LoadCall(r, call.Layout.BaseCallID)
		if err == nil {
			base, err = LoadContext(r, &earlier)
		}
		if err != nil && !errors.Is(err, content.ErrNotFound) {
			return nil, err
		}
	}
	newPieces, err := LoadNewSegments(r, call)
	if err != nil {
		return nil, fmt.Errorf("the context of model call %s: %w", call.ID, err)
	}
	var pieces []Segment
	for _, span := range call.Layout.Spans {
		source := base[min(span.BaseOffset, len(base)):]
		if span.IsNew {
			source, newPieces = newPieces, newPieces[min(span.Count, len(newPieces)):]
		}
		pieces = append(pieces, source[:min(span.Count, len(source))]...)
		for range span.Count - len(source) {
			pieces = append(pieces, Segment{IsMissing: true})
		}
	}
	return pieces, nil
}

const day = 24 * time.Hour

// dailyUsageTable counts the bytes stored on each day, before compression.
var dailyUsageTable = ledger.NewTable[int64]("model-usage")

func addUsage(tx *ledger.Tx, id uuid.UUID, size int64) {
	key := binary.BigEndian.AppendUint64(nil, uint64(chain.GetIDTime(id).Truncate(day).Unix()))
	before, _ := dailyUsageTable.Get(&tx.Reader, key)
	dailyUsageTable.Put(tx, key, before+size)
}

// GetUsedBytes returns the bytes that count towards the quota. A day is excluded once retention has erased all of its calls.
func GetUsedBytes(r *ledger.Reader) (total int64) {
	for key, size := range dailyUsageTable.Scan(r, nil, ledger.Ascending) {
		start := time.Unix(int64(binary.BigEndian.Uint64(key)), 0)
		for range r.ScanOwners(chain.ClassContext, chain.ComputeMinID(start), chain.ComputeMinID(start.Add(day))) {
			total += size
			break
		}
	}
	return total
}

// Flusher lets a reader wait for the model calls that are still being captured. The zero value has no pending calls.
type Flusher struct {
	flush atomic.Pointer[func(context.Context)]
}

// SetFlushFunc sets the function that Flush calls.
func (f *Flusher) SetFlushFunc(flush func(context.Context)) { f.flush.Store(&flush) }

// Flush waits until every model response that an agent has received is recorded.
func (f *Flusher) Flush(ctx context.Context) {
	if flush := f.flush.Load(); flush != nil {
		(*flush)(ctx)
	}
}
