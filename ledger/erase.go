package ledger

import (
	"encoding/binary"
	"errors"
	"iter"
	"time"
	"uuid"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/content"
)

// ScanOwners yields the owners of class in [from, before) that have content, oldest first.
func (r *Reader) ScanOwners(class chain.Class, from, before uuid.UUID) iter.Seq[uuid.UUID] {
	return func(yield func(uuid.UUID) bool) {
		prefixByte, last := getClassPrefix(class), uuid.Nil()
		for k := range r.scanRange(encodeKey(prefixByte, from[:]), encodeKey(prefixByte, before[:]), Ascending) {
			if owner := decodeContentName(k).Owner; owner != last {
				last = owner
				if !yield(owner) {
					return
				}
			}
		}
	}
}

// ListContent lists an owner's content.
func (r *Reader) ListContent(owner uuid.UUID) (names []content.Name) {
	for k := range r.scanPrefix(encodeOwnerKey(owner), Ascending) {
		names = append(names, decodeContentName(k))
	}
	return names
}

// EraseContent deletes an owner's content and appends an erasure record based on template. Call Purge afterwards.
func (tx *Tx) EraseContent(owner uuid.UUID, template chain.Record) {
	template.Type, template.Cause, template.Ref = chain.ContentErased, chain.ErasedOnRequest, owner
	tx.deleteContent(&template, owner)
	seq := tx.Append(template).Seq
	tx.setKey(encodeKey(erasedPrefix, owner[:]), binary.BigEndian.AppendUint64(nil, seq))
	lastErasureTable.Put(tx, nil, seq)
	tx.schedulePurge(encodeOwnerKey(owner), computePrefixEnd(encodeOwnerKey(owner)))
	tx.ScheduleIndexPurge()
}

var lastErasureTable = NewTable[uint64]("last-erasure")

// GetLastErasureSeq returns the seq of the latest erasure that can have covered
// mail received after since, or 0. A cache of content is stale once it increases.
func (r *Reader) GetLastErasureSeq(since time.Time) uint64 {
	seq, _ := lastErasureTable.Get(r, nil)
	if expiry, _, found := r.readReferencedRecord([]byte{erasedPrefix, byte(chain.ClassMail)}); found && chain.GetIDTime(expiry.Ref).After(since) {
		return max(seq, expiry.Seq)
	}
	return seq
}

// ScheduleIndexPurge makes the next Purge include deleted index entries and state.
func (tx *Tx) ScheduleIndexPurge() {
	tx.schedulePurge([]byte{indexPrefix}, []byte{indexPrefix + 1})
	tx.schedulePurge([]byte{statePrefix}, []byte{statePrefix + 1})
}

// ExpireContent is EraseContent for owners of one class, all created before the given time. It appends one record.
func (tx *Tx) ExpireContent(class chain.Class, before time.Time, owners []uuid.UUID) {
	if len(owners) == 0 {
		return
	}
	r := chain.Record{
		Type: chain.ContentErased, Cause: chain.ErasedByRetention, Ref: class.TagID(chain.ComputeMinID(before)), Count: len(owners),
	}
	for _, owner := range owners {
		tx.deleteContent(&r, owner)
	}
	r = tx.Append(r)
	// An earlier record has a later cutoff if the retention period has since been increased.
	erasureKey := []byte{erasedPrefix, byte(class)}
	if furthest, _, found := tx.readReferencedRecord(erasureKey); !found || !furthest.IsErasureOf(r.Ref) {
		tx.setKey(erasureKey, binary.BigEndian.AppendUint64(nil, r.Seq))
	}
	tx.schedulePurge([]byte{getClassPrefix(class)}, encodeKey(getClassPrefix(class), r.Ref[:]))
}

func (tx *Tx) deleteContent(template *chain.Record, owner uuid.UUID) {
	if !template.IsErasureOf(owner) {
		tx.recordError(errors.New("the content of " + owner.String() + " may not be erased"))
	}
	for k, entry := range tx.scanPrefix(encodeOwnerKey(owner), Ascending) {
		if len(entry) > 0 && entry[0] == storedInFile {
			tx.setKey(encodeOrphanKey(decodeContentName(k)), []byte{erasedFileFlag})
		}
		tx.deleteKey(k)
	}
}

// FindErasure returns the record that erased an owner's content, with its line.
func (r *Reader) FindErasure(owner uuid.UUID) (record chain.Record, line []byte, found bool) {
	for _, k := range [][]byte{encodeKey(erasedPrefix, owner[:]), {erasedPrefix, byte(chain.GetClass(owner))}} {
		if record, line, found := r.readReferencedRecord(k); found && record.IsErasureOf(owner) {
			return record, line, true
		}
	}
	return chain.Record{}, nil, false
}

// readReferencedRecord reads the record whose seq is stored at a key.
func (r *Reader) readReferencedRecord(key []byte) (chain.Record, []byte, bool) {
	seq, _ := r.getValue(key)
	if len(seq) != 8 {
		return chain.Record{}, nil, false
	}
	line, _ := r.readLine(binary.BigEndian.Uint64(seq))
	record, err := chain.ParseRecord(line)
	return record, line, err == nil
}
