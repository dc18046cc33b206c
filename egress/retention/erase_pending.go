package retention

import (
	"context"
	"errors"
	"fmt"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// pendingErasure is an erasure that was accepted and has not completed.
type pendingErasure struct {
	// Either Address or Owners is set. Owners is stored because the copies of a
	// message cannot be found again once some of them are erased.
	Address     mime.Address    `json:"address,omitempty"`
	Owners      []uuid.UUID     `json:"owners,omitempty"`
	RequestedBy egress.Reviewer `json:"by"`
	// IsInterrupted is set when no call is executing the erasure.
	IsInterrupted bool `json:"interrupted,omitempty"`
}

// pendingErasureTable is keyed by scope, so a repeated request replaces an interrupted one.
var pendingErasureTable = ledger.NewTable[pendingErasure]("pending-erasure")

func (s *Service) getErasureKey(pending pendingErasure) []byte {
	scope := pending.Address.Key()
	if len(pending.Owners) > 0 {
		scope = pending.Owners[len(pending.Owners)-1].String()
	}
	indexKey := s.ledger.ComputeIndexKey("pending-erasure", scope)
	return indexKey[:]
}

// newStartRecord omits the address, even as a keyed hash, since a record is permanent.
func (p pendingErasure) newStartRecord() chain.Record {
	record := p.RequestedBy.NewTypedRecord(chain.ErasureStarted)
	record.Cause = "address"
	if len(p.Owners) > 0 {
		record.Cause, record.Ref, record.Count = "message", p.Owners[len(p.Owners)-1], len(p.Owners)
	}
	return record
}

// startErasure syncs the request before it erases anything, so that it survives a crash.
func (s *Service) startErasure(ctx context.Context, pending pendingErasure, report func(ErasureResult) error) error {
	key := s.getErasureKey(pending)
	if err := s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		pendingErasureTable.Put(tx, key, pending)
		tx.Append(pending.newStartRecord())
		return nil
	}); err != nil {
		return err
	}
	err := s.completeErasure(ctx, key, pending, report)
	if err == nil {
		return nil
	}
	return errors.Join(
		fmt.Errorf("the erasure was interrupted; the server completes it, now or at its next start: %w", err),
		s.markErasuresInterrupted(context.WithoutCancel(ctx), key))
}

// completeErasure deletes the request before the purge, which then also removes its address from the disk.
func (s *Service) completeErasure(ctx context.Context, key []byte, pending pendingErasure, report func(ErasureResult) error) error {
	err := s.eraseScope(ctx, pending, false, report)
	if err == nil {
		err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
			pendingErasureTable.Delete(tx, key)
			tx.ScheduleIndexPurge()
			return nil
		})
	}
	// A purge that is cancelled would not be retried before the next start.
	return errors.Join(err, s.ledger.Content.Purge(context.WithoutCancel(ctx)))
}

// markErasuresInterrupted marks the requests whose key starts with keyPrefix for ResumeErasures.
func (s *Service) markErasuresInterrupted(ctx context.Context, keyPrefix []byte) error {
	return s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		for key, pending := range listPendingErasures(&tx.Reader, keyPrefix) {
			pending.IsInterrupted = true
			pendingErasureTable.Put(tx, []byte(key), pending)
		}
		return nil
	})
}

func listPendingErasures(r *ledger.Reader, keyPrefix []byte) map[string]pendingErasure {
	byKey := map[string]pendingErasure{}
	for key, pending := range pendingErasureTable.Scan(r, keyPrefix, ledger.Ascending) {
		byKey[string(key)] = pending
	}
	return byKey
}

// RecoverErasures marks the erasures of the previous process as interrupted. Call it once, before any EraseContent.
func (s *Service) RecoverErasures(ctx context.Context) error {
	return s.markErasuresInterrupted(ctx, nil)
}

// ResumeErasures completes each erasure that a crash, a disconnect or an error interrupted.
func (s *Service) ResumeErasures(ctx context.Context) error {
	byKey, err := ledger.Read(s.ledger, func(r *ledger.Reader) map[string]pendingErasure { return listPendingErasures(r, nil) })
	logRetained := func(result ErasureResult) error {
		if result.RetentionReason != "" {
			s.events.Logger().Warn("a resumed erasure kept content", "kind", result.Kind, "id", result.ID, "reason", result.RetentionReason)
		}
		return nil
	}
	for key, pending := range byKey {
		if pending.IsInterrupted {
			err = errors.Join(err, s.completeErasure(ctx, []byte(key), pending, logRetained))
		}
	}
	return err
}
