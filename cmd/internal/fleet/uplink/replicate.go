package uplink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/backoff"
	"github.com/outseal/outseal/ledger/chain"
)

const (
	// batchDelay lets records accumulate, so that replication adds little overhead under load.
	batchDelay = 250 * time.Millisecond
	// idleCheckInterval bounds the delay before a rejoined version receives its missing records.
	idleCheckInterval = 5 * time.Second
	// targetBatchBytes leaves space under MaxBatchBytes for a last record, its index keys and a Retention.
	targetBatchBytes = fleet.MaxBatchBytes / 2
	indexKeyBytes    = 21
	maxRetainedIDs   = 10_000
)

// ReplicateRecords uploads each synced record to the hub until ctx is canceled.
func (u *Uplink) ReplicateRecords(ctx context.Context) {
	u.runLoopWithBackoff(ctx, "shipping records", func(ctx context.Context) error {
		size := u.ledger.Size()
		if err := u.Flush(ctx); err != nil {
			return err
		}
		backoff.Sleep(ctx, batchDelay)
		idleCtx, cancel := context.WithTimeout(ctx, idleCheckInterval)
		defer cancel()
		// The next Flush returns any error that ends this wait.
		_ = u.ledger.WaitForRecord(idleCtx, size+1, func([]byte) bool { return true })
		return nil
	})
}

// Flush returns once the hub has every record that is on disk now.
func (u *Uplink) Flush(ctx context.Context) error {
	for size := u.ledger.Size(); ; {
		if done, err := u.uploadNextBatch(ctx, size); done || err != nil {
			return err
		}
	}
}

func (u *Uplink) uploadNextBatch(ctx context.Context, size uint64) (done bool, err error) {
	if err := u.uploadLock.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer u.uploadLock.Release(1)
	version, err := u.joinLocked(ctx)
	if err != nil || u.replicatedCount >= size {
		return true, err
	}
	b, err := u.buildNextBatch(ctx)
	if err != nil {
		return false, err
	}
	receipt, err := u.client.UploadBatch(ctx, version, b)
	if err == nil && len(b.ConsistencyProof) == 0 && !receipt.IsDisputed {
		if _, err = chain.OpenCosignature([]byte(b.Checkpoint+receipt.Cosignature), u.Token.HubKey); err != nil {
			err = fmt.Errorf("the receipt is not from the hub that the token names: %w", err)
		}
	}
	if err != nil {
		// The hub may have committed the batch despite the error.
		u.version.Store(0)
		return false, err
	}
	u.replicatedCount += uint64(len(b.Lines))
	return u.replicatedCount >= size, nil
}

func (u *Uplink) buildNextBatch(ctx context.Context) (*fleet.Batch, error) {
	signed, err := u.ledger.Signer.Checkpoint()
	if err != nil {
		return nil, err
	}
	head, err := chain.ReadCheckpoint(signed)
	if err != nil {
		return nil, err
	}
	b := &fleet.Batch{AfterSeq: u.replicatedCount, Checkpoint: string(signed), IndexKeys: map[uuid.UUID][]int64{}}
	err = u.ledger.View(func(r *ledger.Reader) error {
		size := 0
		for _, line := range r.ScanLines(b.AfterSeq+1, min(head.Size, b.AfterSeq+fleet.MaxBatchRecords), ledger.Ascending) {
			b.Lines = append(b.Lines, bytes.Clone(line))
			size += len(line) + indexKeyBytes*u.annotateBatch(r, b, line)
			if size > targetBatchBytes {
				break
			}
		}
		return ctx.Err()
	})
	if end := b.AfterSeq + uint64(len(b.Lines)); err == nil && end < head.Size {
		b.ConsistencyProof, err = u.ledger.ProveConsistency(head.Size, end)
	}
	return b, err
}

// annotateBatch adds to b the data that the hub cannot derive from line, and returns the number of index keys. It extracts
// single fields, because full decoding would dominate the uplink's CPU cost.
func (u *Uplink) annotateBatch(r *ledger.Reader, b *fleet.Batch, line []byte) int {
	switch chain.Type(chain.ExtractField(line, "type")) {
	case chain.MessageQueued, chain.MessageHeld, chain.MessageRefused, chain.VerificationFailed:
		var it item.Item
		if len(chain.ExtractField(line, "received_sha256")) == 0 ||
			errors.Join(it.ID.UnmarshalText(chain.ExtractField(line, "message")), it.EnvelopeSHA256.UnmarshalText(chain.ExtractField(line, "envelope_sha256"))) != nil {
			return 0
		}
		// An erased envelope has no recipients.
		envelope, _ := queue.LoadEnvelope(r, &it)
		var indexKeys []int64
		for _, to := range envelope.To {
			indexKeys = append(indexKeys, u.indexSecret.HashRecipient(to), u.indexSecret.HashDomain(to.Domain()))
		}
		slices.Sort(indexKeys)
		b.IndexKeys[it.ID] = slices.Compact(indexKeys)
		return 2 + len(indexKeys)
	case chain.ContentErased:
		if record, err := chain.ParseRecord(line); err == nil && record.Cause == chain.ErasedByRetention && chain.GetClass(record.Ref) == chain.ClassMail {
			b.Retention = buildRetention(r, record.Ref)
		}
	default:
	}
	return 0
}

// buildRetention lowers BeforeID if legal holds retain more than maxRetainedIDs messages.
func buildRetention(r *ledger.Reader, before uuid.UUID) *fleet.Retention {
	retention := &fleet.Retention{BeforeID: before}
	for owner := range r.ScanOwners(chain.ClassMail, uuid.Nil(), before) {
		if len(retention.RetainedIDs) == maxRetainedIDs {
			retention.BeforeID = owner
			break
		}
		retention.RetainedIDs = append(retention.RetainedIDs, owner)
	}
	return retention
}
