package ingest

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/ledger/chain"
)

// genericPlanTxOptions is for statements that only insert or look up a key, where planning costs more than the work.
var genericPlanTxOptions = pgx.TxOptions{BeginQuery: `BEGIN; SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off`}

// ingestBatch verifies and stores a batch atomically.
func (h *Handler) ingestBatch(ctx context.Context, id int64, body []byte) (receipt fleet.BatchResponse, err error) {
	b, err := fleet.DecodeBatch(body)
	records := make([]chain.Record, len(b.Lines))
	for i := 0; i < len(records) && err == nil; i++ {
		records[i], err = chain.ParseRecord(b.Lines[i])
	}
	if err != nil {
		return receipt, h.rejectBatch(ctx, id, err)
	}
	var verifyErr error
	err = h.Store.RunTransactionWithOptions(ctx, genericPlanTxOptions, func(t *store.Tx) error {
		from, err := t.LockLedger(id)
		if err != nil {
			return err
		}
		if b.AfterSeq != from.Size {
			return newStatusError(http.StatusConflict, "the hub has %d of the ledger's records, not %d", from.Size, b.AfterSeq)
		}
		pending := from.BeginAppend()
		var head chain.Checkpoint
		if head, verifyErr = addVerifiedBatch(pending, &b, records); verifyErr != nil {
			return verifyErr
		}
		var signed []byte
		receipt.IsDisputed = !from.CanCosign
		if head.Size == pending.Tree.Size() {
			if from.CanCosign {
				if receipt.Cosignature, err = h.Store.CosignCheckpoint(head); err != nil {
					return err
				}
			}
			bare, rotations := chain.CutKeyRotations([]byte(b.Checkpoint))
			signed = append(chain.AppendKeyRotations(bare, rotations), receipt.Cosignature...)
		}
		statements := new(pgx.Batch)
		if err := pending.WriteRecords(t, statements, signed); err != nil {
			return err
		}
		h.indexBatch(statements, from, &b, records)
		return t.SendBatch(ctx, statements).Close()
	})
	if verifyErr != nil {
		return receipt, h.rejectBatch(ctx, id, verifyErr)
	}
	return receipt, err
}

// maxCheckpointBytes allows for several hundred key rotations.
const maxCheckpointBytes = 256 << 10

// addVerifiedBatch requires each record to link to its predecessor, and the ledger's key to have signed a checkpoint that
// covers them all.
func addVerifiedBatch(e *store.PendingAppend, b *fleet.Batch, records []chain.Record) (head chain.Checkpoint, err error) {
	signed := []byte(b.Checkpoint)
	if len(signed) > maxCheckpointBytes {
		return head, errors.New("the checkpoint is too long")
	}
	if head, err = chain.OpenCheckpoint(signed, e.BaseHead.PublicKey); err != nil {
		return head, err
	}
	if head.Origin != e.BaseHead.Origin {
		return head, errors.New("the checkpoint is of another ledger")
	}
	verifier := chain.ResumeVerifier(e.Tree, e.HeadHash)
	for i, line := range b.Lines {
		if err := verifier.AddRecord(line); err != nil {
			return head, err
		}
		e.AddRecord(line, &records[i])
		records[i].Seq = e.Tree.Size()
	}
	if err := verifier.Finish(); err != nil {
		return head, err
	}
	consistencyProof := make(tlog.TreeProof, len(b.ConsistencyProof))
	for i, hash := range b.ConsistencyProof {
		consistencyProof[i] = tlog.Hash(hash)
	}
	// tlog does not terminate for sizes near math.MaxInt64.
	if head.Size >= 1<<62 || tlog.CheckTree(consistencyProof, int64(head.Size), tlog.Hash(head.Root), int64(e.Tree.Size()), tlog.Hash(e.Tree.Root())) != nil {
		return head, fmt.Errorf("records %d to %d are not those that the checkpoint signs", b.AfterSeq+1, e.Tree.Size())
	}
	// Store the latest key, so that a rotated key is no longer accepted.
	keyring, err := chain.NewKeyring(e.BaseHead.PublicKey, signed)
	if err == nil {
		e.BaseHead.PublicKey = store.SanitizeText(keyring.Keys[len(keyring.Keys)-1].PublicKey, 2*store.MaxNameBytes)
	}
	return head, err
}

// rejectBatch records one alert until the ledger next sends a valid batch.
func (h *Handler) rejectBatch(ctx context.Context, id int64, verifyErr error) error {
	text := store.SanitizeText(verifyErr.Error(), 500)
	if err := h.Store.RunTransaction(ctx, func(t *store.Tx) error {
		labels, err := store.QueryColumn[string](ctx, t, `UPDATE ledgers SET refused = $2 WHERE id = $1 AND refused = '' RETURNING label`, id, text)
		for _, label := range labels {
			t.AddRecord(chain.Record{Type: store.BatchRefused, Host: label}, text)
		}
		return err
	}); err != nil {
		return err
	}
	return newStatusError(http.StatusUnprocessableEntity, "%s", text)
}
