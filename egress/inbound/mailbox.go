package inbound

import (
	"context"
	"regexp"

	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

var renamedMailboxTable = ledger.NewTable[struct{}]("renamed-folder")

// plainMessageIDPattern matches a Message-ID that no server needs to replace or rewrite.
var plainMessageIDPattern = regexp.MustCompile(`^<[\w.+=$%/#-]{1,160}@[\w.-]{1,90}>$`)

// RecordAppend must return before an agent's mail is appended to a mailbox, so that fetching it adds no participant. raw may
// be the header alone.
func (rec *Recorder) RecordAppend(ctx context.Context, raw []byte) error {
	m, ids := mime.ReadHeaderOnly(raw), mime.GetHeaderValues(raw, "Message-ID")
	return rec.ledger.Update(ctx, func(tx *ledger.Tx) error {
		history.RecordAppend(tx, m.MessageID, "")
		// An agent that archives a customer's mail with APPEND is not impersonating the customer.
		if len(ids) != 1 || !plainMessageIDPattern.MatchString(ids[0]) || ids[0] != "<"+m.MessageID+">" {
			history.RecordHeaderAddresses(tx, mime.Mail{Message: m})
		}
		return nil
	})
}

// RecordCopy is RecordAppend for mail that an agent is about to copy or move, identified by headers. sourceMailbox is where
// the originals remain, or "".
func (rec *Recorder) RecordCopy(ctx context.Context, headers [][]byte, sourceMailbox string) error {
	ids := make([]string, len(headers))
	for i, header := range headers {
		ids[i] = mime.ReadHeaderOnly(header).MessageID
	}
	return rec.ledger.Update(ctx, func(tx *ledger.Tx) error {
		for _, id := range ids {
			history.RecordAppend(tx, id, sourceMailbox)
		}
		return nil
	})
}

// RecordRename must return before an agent renames a mailbox; mailbox is the new name.
func (rec *Recorder) RecordRename(ctx context.Context, mailbox string) error {
	indexKey := rec.ledger.ComputeIndexKey("folder", mailbox)
	return rec.ledger.Update(ctx, func(tx *ledger.Tx) error {
		renamedMailboxTable.PutKey(tx, indexKey[:])
		return nil
	})
}

// WasMailboxRenamed reports whether mailbox was the target name of an agent's rename.
func (rec *Recorder) WasMailboxRenamed(mailbox string) (bool, error) {
	indexKey := rec.ledger.ComputeIndexKey("folder", mailbox)
	return ledger.Read(rec.ledger, func(r *ledger.Reader) bool {
		_, renamed := renamedMailboxTable.Get(r, indexKey[:])
		return renamed
	})
}
