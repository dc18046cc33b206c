package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/content"
	"github.com/outseal/outseal/mime"
)

// originalMessageCount messages are submitted over SMTP. The remaining sent messages are copies of them.
const originalMessageCount = 200

// seedLedger fills the ledger in --data with 2 KB messages and their indexes, state and content. It resumes if interrupted.
func (t *trial) seedLedger(ctx context.Context) error {
	// The marker file also prevents writing benchmark mail to a production ledger.
	markerFile := t.Data + "/seeded"
	if _, err := os.Stat(markerFile); err != nil {
		if entries, _ := os.ReadDir(t.Data); len(entries) > 0 {
			return errors.New("the --data directory is not empty and is not a seeded ledger\nhint: give a new directory")
		}
		if err := t.submitSeedMessages(ctx, "stranger.example", t.Held); err != nil {
			return err
		}
		if err := os.WriteFile(markerFile, nil, 0o600); err != nil {
			return err
		}
	}
	size, err := countRecords(t.Data)
	if err != nil || size >= t.Records {
		return err
	}
	if err := t.submitSeedMessages(ctx, trustedDomain, int(min(originalMessageCount, (t.Records-size)/3+1))); err != nil {
		return err
	}
	l, err := ledger.Open(t.Data, ledger.Options{})
	if err != nil {
		return err
	}
	return errors.Join(copySentMail(ctx, l, t.Records), l.Close())
}

// submitSeedMessages starts a server, sends messageCount messages to domain and stops the server.
func (t *trial) submitSeedMessages(ctx context.Context, domain string, messageCount int) (err error) {
	seedTrial := &trial{options: t.options, pki: t.pki, isProfiled: true}
	seedTrial.workload = workload{connectionCount: 20, messageBytes: 2 * kb, maxMessages: max(messageCount, 1)}
	defer func() { err = errors.Join(err, seedTrial.runCleanups()) }()
	s, err := serverVariant{usesSeededLedger: true}.startRelayForDomain(ctx, seedTrial, domain)
	if err != nil {
		return err
	}
	if domain != trustedDomain {
		s.receivedCount = nil
	}
	_, err = s.runRound(ctx, seedTrial.workload, 24*time.Hour)
	return err
}

func countRecords(dir string) (uint64, error) {
	l, err := ledger.Open(dir, ledger.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	return l.Size(), l.Close()
}

// itemTable is the gate's item table. A test verifies and searches the copies.
var itemTable = ledger.NewTable[item.Item]("item")

// storedMessage is all the stored data of a sent message.
type storedMessage struct {
	item       item.Item
	payload    []byte
	envelope   item.Envelope
	evaluation queue.Evaluation
	outcome    queue.AttemptDetail
	records    []chain.Record
}

// copySentMail grows the ledger to the given number of records. It stores the same data as the gate, but skips policy
// evaluation, delivery and syncing, which are many times slower.
func copySentMail(ctx context.Context, l *ledger.Ledger, records uint64) error {
	originals, err := readSentMessages(l)
	for reportedSize := l.Size(); err == nil && l.Size() < records; {
		err = l.Update(ctx, func(tx *ledger.Tx) error {
			for i := range originals {
				originals[i].storeCopy(tx)
			}
			return nil
		})
		if size := l.Size(); size-reportedSize >= 500_000 {
			reportedSize = size
			fmt.Fprintf(os.Stderr, "seeding: %d of %d records\n", size, records)
		}
	}
	return err
}

func readSentMessages(l *ledger.Ledger) (originals []storedMessage, err error) {
	err = l.View(func(r *ledger.Reader) error {
		for it := range queue.ScanItems(r, ledger.Descending) {
			if it.State != item.Sent || len(originals) == originalMessageCount {
				break
			}
			o := storedMessage{item: it}
			var errs [4]error
			for _, line := range r.ScanMessageLines(it.ID) {
				record, err := chain.ParseRecord(line)
				if err != nil {
					return err
				}
				o.records = append(o.records, record)
			}
			o.payload, errs[0] = r.ReadContent(content.Name{Owner: it.ID, Digest: it.PayloadSHA256})
			o.envelope, errs[1] = queue.LoadEnvelope(r, &it)
			o.evaluation, errs[2] = queue.LoadEvaluation(r, &it)
			o.outcome, errs[3] = ledger.ReadJSON[queue.AttemptDetail](r, it.ID, o.records[len(o.records)-1].DetailSHA256)
			if err := errors.Join(errs[:]...); err != nil {
				return err
			}
			originals = append(originals, o)
		}
		if len(originals) == 0 {
			return errors.New("the ledger has no sent message to copy")
		}
		return nil
	})
	return originals, err
}

// storeCopy stores a copy with new IDs, digests and thread, and the next recipient.
func (m *storedMessage) storeCopy(tx *ledger.Tx) {
	it, envelope, evaluation, r := m.item, m.envelope, m.evaluation, &tx.Reader
	it.ID, it.Thread, it.Received = ledger.NewID(), ledger.NewID(), tx.Now()
	it.RFCMessageID = it.ID.String() + "@corp.example"
	to := mime.Address(formatRecipient(int(serialCounter.Add(1)), trustedDomain))
	envelope.To, evaluation.ThreadEntries = []mime.Address{to}, slices.Clone(evaluation.ThreadEntries)
	evaluation.ThreadEntries[0].Thread, evaluation.ThreadEntries[0].MessageID = it.Thread, it.RFCMessageID
	outcome := queue.AttemptDetail{Replies: slices.Clone(m.outcome.Replies)}
	outcome.Replies[0].To = to
	payload := bytes.Replace(m.payload, []byte(m.item.RFCMessageID), []byte(it.RFCMessageID), 1)
	payload = bytes.Replace(payload, []byte(m.envelope.To[0]), []byte(to), 1)

	it.PayloadSHA256, it.Size = tx.PutSmallContent(it.ID, payload), int64(len(payload))
	it.ReceivedSHA256, it.WireSHA256 = it.PayloadSHA256, it.PayloadSHA256
	it.EnvelopeSHA256, it.EvaluationSHA256 = ledger.PutJSON(tx, it.ID, envelope), ledger.PutJSON(tx, it.ID, &evaluation)
	itemTable.Put(tx, it.ID[:], it)
	evaluation.ThreadEntries[0].AddToThread(tx, it.Agent, envelope.To)
	for _, indexKey := range []ledger.IndexKey{
		queue.DeriveRecipientKey(r, to), queue.DeriveDomainKey(r, to.Domain()), queue.DeriveMessageIDKey(r, it.RFCMessageID), queue.DeriveDigestKey(r, it.PayloadSHA256),
	} {
		tx.AddIndexEntry(indexKey, it.ID)
	}
	for _, record := range m.records {
		record.ID, record.Message, record.Thread, record.RFCMessageID = ledger.NewID(), it.ID, it.Thread, it.RFCMessageID
		record.PayloadSHA256, record.EnvelopeSHA256 = it.PayloadSHA256, it.EnvelopeSHA256
		switch {
		case record.IsFirstOfMessage():
			record.ReceivedSHA256, record.DetailSHA256, record.Size = it.ReceivedSHA256, it.EvaluationSHA256, it.Size
		case record.DetailSHA256.IsZero():
			record.WireSHA256 = it.WireSHA256
		default:
			record.WireSHA256, record.DetailSHA256 = it.WireSHA256, ledger.PutJSON(tx, it.ID, outcome)
		}
		tx.Append(record)
	}
}
