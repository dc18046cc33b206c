package queue

import (
	"bytes"
	"encoding/json/jsontext"
	"strconv"
	"sync"

	"github.com/outseal/outseal/ledger"
)

// checkRevision returns ErrNotQueued unless the item is stored at the revision of d.Item.
func (d *Delivery) checkRevision(tx *ledger.Tx) error {
	err := ErrNotQueued
	itemTable.VisitRawValue(&tx.Reader, d.Item.ID[:], func(stored []byte) {
		if revision, ok := decodeRevision(stored); ok && revision == d.Item.Revision {
			err = nil
		}
	})
	return err
}

type revisionDecoder struct {
	jsontext.Decoder
	input bytes.Reader
}

var revisionDecoderPool = sync.Pool{New: func() any { return new(revisionDecoder) }}

// decodeRevision decodes a stored item only up to its Revision, without allocating: it runs in every delivery transaction.
func decodeRevision(stored []byte) (revision int, ok bool) {
	decoder, _ := revisionDecoderPool.Get().(*revisionDecoder)
	defer revisionDecoderPool.Put(decoder)
	decoder.input.Reset(stored)
	decoder.Reset(&decoder.input, jsontext.AllowDuplicateNames(true))
	for _, err := decoder.ReadToken(); err == nil; err = decoder.SkipValue() {
		if name, _ := decoder.ReadValue(); string(name) == `"revision"` {
			value, _ := decoder.ReadValue() // On error, value is empty, which Atoi rejects.
			revision, err = strconv.Atoi(string(value))
			return revision, err == nil
		}
	}
	return 0, false
}
