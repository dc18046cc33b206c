package ledger

import (
	"encoding/binary"
	"hash"
	"iter"
	"uuid"
)

// IndexKey is the HMAC of a value, such as an address, for use in keys, so the database does not disclose the value.
type IndexKey [16]byte

// ComputeIndexKey returns the HMAC of kind and parts.
func (l *Ledger) ComputeIndexKey(kind string, parts ...string) IndexKey {
	pool := l.Signer.keys.Load().hmacPool
	mac, _ := pool.Get().(hash.Hash)
	defer pool.Put(mac)
	input := append(make([]byte, 0, 128), kind...)
	for _, part := range parts {
		input = append(binary.BigEndian.AppendUint32(input, uint32(len(part))), part...)
	}
	mac.Reset()
	mac.Write(input)
	return IndexKey(mac.Sum(input[:0]))
}

// ComputeIndexKey is Ledger.ComputeIndexKey.
func (r *Reader) ComputeIndexKey(kind string, parts ...string) IndexKey {
	return r.ledger.ComputeIndexKey(kind, parts...)
}

// AddIndexEntry makes Lookup find id under indexKey.
func (tx *Tx) AddIndexEntry(indexKey IndexKey, id uuid.UUID) {
	tx.setKey(encodeKey(indexPrefix, indexKey[:], id[:]), nil)
}

// DeleteIndexEntry removes an entry added by AddIndexEntry.
func (tx *Tx) DeleteIndexEntry(indexKey IndexKey, id uuid.UUID) {
	tx.deleteKey(encodeKey(indexPrefix, indexKey[:], id[:]))
}

// Lookup yields the ids under indexKey, ordered by time.
func (r *Reader) Lookup(indexKey IndexKey, order Order) iter.Seq[uuid.UUID] {
	return func(yield func(uuid.UUID) bool) {
		for k := range r.scanPrefix(encodeKey(indexPrefix, indexKey[:]), order) {
			if !yield(uuid.UUID(k[1+len(indexKey):])) {
				return
			}
		}
	}
}

// LookupFrom is Lookup for IDs >= from, oldest first.
func (r *Reader) LookupFrom(indexKey IndexKey, from uuid.UUID) iter.Seq[uuid.UUID] {
	return r.lookupRange(indexKey, from, uuid.Max(), Ascending)
}

// LookupBetween is Lookup for IDs in [from, before), newest first.
func (r *Reader) LookupBetween(indexKey IndexKey, from, before uuid.UUID) iter.Seq[uuid.UUID] {
	return r.lookupRange(indexKey, from, before, Descending)
}

func (r *Reader) lookupRange(indexKey IndexKey, from, before uuid.UUID, order Order) iter.Seq[uuid.UUID] {
	return func(yield func(uuid.UUID) bool) {
		for k := range r.scanRange(encodeKey(indexPrefix, indexKey[:], from[:]), encodeKey(indexPrefix, indexKey[:], before[:]), order) {
			if !yield(uuid.UUID(k[1+len(indexKey):])) {
				return
			}
		}
	}
}

// IsIndexed reports whether Lookup finds id under indexKey.
func (r *Reader) IsIndexed(indexKey IndexKey, id uuid.UUID) bool {
	return r.hasKey(encodeKey(indexPrefix, indexKey[:], id[:]))
}
