// Package history stores the state that admission reads across messages: deduplication keys, threads, holds, rates and
// authorship. It is accessed inside ledger transactions, which serializes the checks.
package history

import (
	"time"
	"uuid"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger"
)

// Deduplication windows. Each starts when the original settles.
const (
	DuplicateWindow    = 24 * time.Hour
	ContentMatchWindow = 10 * time.Minute
)

// DeduplicationKeys contains the HMACs by which a later message can match this one.
type DeduplicationKeys struct {
	// Content covers the agent, the envelope and the message's text.
	Content ledger.IndexKey
	// MessageID covers Content and the Message-ID, and Detail the headers and HTML that a client does not regenerate. Both
	// are zero without a Message-ID, since equal content may then be intentional.
	MessageID, Detail ledger.IndexKey
	// LegacyPayload covers the agent, the envelope and the exact payload. It is only read, to find the entries that earlier
	// versions stored.
	LegacyPayload ledger.IndexKey
	// Idempotency covers the agent and its idempotency key, or is zero.
	Idempotency ledger.IndexKey
}

type deduplicationEntry struct {
	ID       uuid.UUID `json:"id"`
	UnixTime int64     `json:"unix"`
	// ComparisonKey is the Content key for an idempotency key, and the Detail key for a Message-ID.
	ComparisonKey []byte `json:"content,omitempty"`
}

var deduplicationTable = ledger.NewTable[deduplicationEntry]("seen").WithBloomFilter()

// itemTable is only read in this package.
var itemTable = ledger.NewTable[item.Item](item.TableName)

// getWindowStart returns the monotonic time at which the entry's item settled, or the current time if it is unfinished.
func (e deduplicationEntry) getWindowStart(tx *ledger.Tx) time.Time {
	it, _ := itemTable.Get(&tx.Reader, e.ID[:])
	if it.State.QueueKind() != item.NoQueue {
		return tx.MonotonicNow()
	}
	return time.Unix(max(e.UnixTime, it.MonotonicSettled), 0)
}

// findEntry returns the entry for indexKey if it may be within window. isCertain is false if it precedes a long downtime.
func findEntry(tx *ledger.Tx, indexKey ledger.IndexKey, window time.Duration) (s deduplicationEntry, isCertain bool) {
	if indexKey == (ledger.IndexKey{}) {
		return deduplicationEntry{}, false
	}
	s, found := deduplicationTable.Get(&tx.Reader, indexKey[:])
	if !found {
		return deduplicationEntry{}, false
	}
	start := s.getWindowStart(tx)
	if tx.MonotonicNow().Sub(start) > window {
		return deduplicationEntry{}, false
	}
	return s, start.After(tx.GetLongDowntime())
}

func findRecentEntry(tx *ledger.Tx, indexKey ledger.IndexKey, window time.Duration) deduplicationEntry {
	if s, isCertain := findEntry(tx, indexKey, window); isCertain {
		return s
	}
	return deduplicationEntry{}
}

// FindPossibleDuplicate returns the message, if any, that is a duplicate only if the last long downtime was a clock step.
func (k DeduplicationKeys) FindPossibleDuplicate(tx *ledger.Tx) uuid.UUID {
	if tx.MonotonicNow().Sub(tx.GetLongDowntime()) > DuplicateWindow {
		return uuid.Nil()
	}
	for _, indexKey := range []ledger.IndexKey{k.Idempotency, k.MessageID, k.LegacyPayload} {
		s, isCertain := findEntry(tx, indexKey, DuplicateWindow)
		if s.ID != uuid.Nil() && !isCertain && (indexKey != k.Idempotency || string(s.ComparisonKey) == string(k.Content[:])) {
			return s.ID
		}
	}
	return uuid.Nil()
}

// FindByIdempotencyKey returns the message that last used the idempotency key, if any, and whether its content is equal.
func (k DeduplicationKeys) FindByIdempotencyKey(tx *ledger.Tx) (id uuid.UUID, sameContent bool) {
	s := findRecentEntry(tx, k.Idempotency, DuplicateWindow)
	return s.ID, string(s.ComparisonKey) == string(k.Content[:])
}

// FindDuplicate returns the last duplicate, if any. It may differ in regenerated parts, such as Date and MIME boundaries.
func (k DeduplicationKeys) FindDuplicate(tx *ledger.Tx) uuid.UUID {
	if s := findRecentEntry(tx, k.MessageID, DuplicateWindow); string(s.ComparisonKey) == string(k.Detail[:]) {
		return s.ID
	}
	return findRecentEntry(tx, k.LegacyPayload, DuplicateWindow).ID
}

// FindByContent returns the last message with equal content within ContentMatchWindow, or also an equal Message-ID within
// DuplicateWindow.
func (k DeduplicationKeys) FindByContent(tx *ledger.Tx) uuid.UUID {
	if id := findRecentEntry(tx, k.Content, ContentMatchWindow).ID; id != uuid.Nil() {
		return id
	}
	return findRecentEntry(tx, k.MessageID, DuplicateWindow).ID
}

// StoreKeys maps the keys to id.
func (k DeduplicationKeys) StoreKeys(tx *ledger.Tx, id uuid.UUID) {
	s := deduplicationEntry{ID: id, UnixTime: tx.MonotonicNow().Unix()}
	deduplicationTable.Put(tx, k.Content[:], s)
	if k.MessageID != (ledger.IndexKey{}) {
		s.ComparisonKey = k.Detail[:]
		deduplicationTable.Put(tx, k.MessageID[:], s)
	}
	k.StoreIdempotencyKey(tx, id)
}

// StoreIdempotencyKey maps the idempotency key, if any, to id.
func (k DeduplicationKeys) StoreIdempotencyKey(tx *ledger.Tx, id uuid.UUID) {
	if k.Idempotency != (ledger.IndexKey{}) {
		deduplicationTable.Put(tx, k.Idempotency[:], deduplicationEntry{id, tx.MonotonicNow().Unix(), k.Content[:]})
	}
}

// PruneDeduplicationEntries deletes expired entries. It scans a limited number starting at from, and returns the next key,
// or nil at the end.
func PruneDeduplicationEntries(tx *ledger.Tx, from []byte) (next []byte) {
	remaining := 500
	for key, s := range deduplicationTable.Range(&tx.Reader, from, nil, ledger.Ascending) {
		remaining--
		if remaining < 0 {
			return append(next, key...)
		}
		if cutoff := tx.MonotonicNow().Add(-2 * DuplicateWindow); s.UnixTime < cutoff.Unix() && s.getWindowStart(tx).Before(cutoff) {
			deduplicationTable.Delete(tx, key)
		}
	}
	return nil
}
