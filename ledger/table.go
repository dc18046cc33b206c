package ledger

import (
	"encoding/json"
	"fmt"
	"iter"
)

// Table is typed state that commits together with records. Keys and values are not erased, so personal data must be stored
// as an IndexKey or as content.
type Table[T any] struct {
	prefix         []byte
	hasBloomFilter bool
}

// NewTable returns a Table. name is part of the stored format.
func NewTable[T any](name string) Table[T] {
	return Table[T]{prefix: encodeKey(statePrefix, []byte(name), []byte{0})}
}

// WithBloomFilter returns the table with an in-memory filter, for when most queried keys are absent. Write only through the result.
func (t Table[T]) WithBloomFilter() Table[T] { return Table[T]{t.prefix, true} }

func (t Table[T]) encodeEntryKey(k []byte) []byte { return encodeKey(statePrefix, t.prefix[1:], k) }

func (t Table[T]) decodeValue(r *Reader, stored []byte) (v T) {
	if len(stored) == 0 {
		return v
	}
	if err := json.Unmarshal(stored, &v); err != nil {
		r.recordError(fmt.Errorf("damaged entry in table %q: %w", t.prefix[1:len(t.prefix)-1], err))
	}
	return v
}

// Get returns the value at a key.
func (t Table[T]) Get(r *Reader, k []byte) (v T, found bool) {
	key := t.encodeEntryKey(k)
	if t.hasBloomFilter && r.inTx && r.ledger.filter.isDefinitelyAbsent(r.ledger, t.prefix, key) {
		return v, false
	}
	found = r.visitValue(key, func(stored []byte) { v = t.decodeValue(r, stored) })
	return v, found
}

// VisitRawValue calls visit with the JSON at k, if any, which is valid only during the call.
func (t Table[T]) VisitRawValue(r *Reader, k []byte, visit func(stored []byte)) {
	r.visitValue(t.encodeEntryKey(k), visit)
}

// Put sets the value at a key.
func (t Table[T]) Put(tx *Tx, k []byte, v T) { t.putEncoded(tx, k, tx.encodeJSON(&v)) }

// PutKey sets a key to the zero value, for tables that are only a set of keys.
func (t Table[T]) PutKey(tx *Tx, k []byte) { t.putEncoded(tx, k, nil) }

func (t Table[T]) putEncoded(tx *Tx, k, stored []byte) {
	key := t.encodeEntryKey(k)
	if t.hasBloomFilter {
		tx.ledger.filter.addKey(key)
	}
	tx.setKey(key, stored)
}

// Delete removes a key.
func (t Table[T]) Delete(tx *Tx, k []byte) { tx.deleteKey(t.encodeEntryKey(k)) }

// Scan yields the entries whose keys start with prefix. A key is valid for one iteration.
func (t Table[T]) Scan(r *Reader, prefix []byte, order Order) iter.Seq2[[]byte, T] {
	return t.decodeEntries(r, r.scanPrefix(t.encodeEntryKey(prefix), order))
}

// Range yields the entries in [lower, upper). A nil upper is unbounded. A key is valid for one iteration.
func (t Table[T]) Range(r *Reader, lower, upper []byte, order Order) iter.Seq2[[]byte, T] {
	end := computePrefixEnd(t.prefix)
	if upper != nil {
		end = t.encodeEntryKey(upper)
	}
	return t.decodeEntries(r, r.scanRange(t.encodeEntryKey(lower), end, order))
}

func (t Table[T]) decodeEntries(r *Reader, stored iter.Seq2[[]byte, []byte]) iter.Seq2[[]byte, T] {
	return func(yield func([]byte, T) bool) {
		for k, value := range stored {
			if v := t.decodeValue(r, value); r.err != nil || !yield(k[len(t.prefix):], v) {
				return
			}
		}
	}
}
