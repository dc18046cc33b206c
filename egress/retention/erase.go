package retention

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/inbound"
	"github.com/outseal/outseal/egress/provenance"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// ErasureRequest selects content to erase.
type ErasureRequest struct {
	ContentScope
	Reviewer egress.Reviewer `json:"By"`
	// DryRun reports the results without erasing content.
	DryRun bool `json:"DryRun"`
}

// ErasureResult is the result of an erasure for one owner.
type ErasureResult struct {
	ID uuid.UUID `json:"id"`
	// Kind is "message", "inbound", "context" or "detail", such as the detail document of a rejection or request.
	Kind string `json:"kind"`
	// RetentionReason is the reason that the content was retained, or empty if the content was erased.
	RetentionReason string `json:"kept,omitempty"`
}

// EraseContent deletes from disk all content of a message, or of every owner that contains an address, and calls report for
// each owner. If it is interrupted, ResumeErasures completes it.
func (s *Service) EraseContent(ctx context.Context, e ErasureRequest, report func(ErasureResult) error) error {
	if (e.Message == "") == (e.Address == "") {
		return fmt.Errorf("%w: exactly one of message and address is required", egress.ErrInvalid)
	}
	s.captureFlusher.Flush(ctx)
	pending := pendingErasure{Address: e.Address, RequestedBy: e.Reviewer}
	if e.Message != "" {
		if err := s.ledger.View(func(r *ledger.Reader) (err error) {
			pending.Owners, err = e.listOwners(r)
			return err
		}); err != nil || len(pending.Owners) == 0 {
			return errors.Join(err, s.ledger.Content.Purge(ctx))
		}
	}
	if e.DryRun {
		return s.eraseScope(ctx, pending, true, report)
	}
	return s.startErasure(ctx, pending, report)
}

// listOwners returns the copies of e.Message and then the message. The copies of a retained message are omitted.
func (e ErasureRequest) listOwners(r *ledger.Reader) ([]uuid.UUID, error) {
	owner, err := resolveOwner(r, e.Message)
	if err != nil || len(r.ListContent(owner)) == 0 {
		return nil, err
	}
	if loadLegalHoldSet(r).describeRetention(r, owner) != "" {
		return []uuid.UUID{owner}, nil
	}
	return append(provenance.FindCopies(r, owner), owner), nil
}

// eraseScope is idempotent: it skips the owners that have no content.
func (s *Service) eraseScope(ctx context.Context, pending pendingErasure, dryRun bool, report func(ErasureResult) error) error {
	job := &eraser{ErasureRequest: ErasureRequest{Address: pending.Address, Reviewer: pending.RequestedBy, DryRun: dryRun}, service: s, reportResult: report}
	var search *addressSearch
	var owners []uuid.UUID
	if err := s.ledger.View(func(r *ledger.Reader) error {
		job.legalHoldSet = loadLegalHoldSet(r)
		if pending.Address != "" {
			search = newAddressSearch(r, pending.Address)
		}
		owners = slices.DeleteFunc(slices.Clone(pending.Owners), func(owner uuid.UUID) bool { return len(r.ListContent(owner)) == 0 })
		return nil
	}); err != nil {
		return err
	}
	if search != nil {
		return job.eraseAddress(ctx, search)
	}
	return job.eraseInBatches(ctx, owners)
}

// resolveOwner resolves text: a prefix of a message id, or the full id of inbound mail, a model call or any other owner of
// erasable content.
func resolveOwner(r *ledger.Reader, text string) (uuid.UUID, error) {
	if id, err := uuid.Parse(text); err == nil && chain.GetClass(id) != chain.ClassPermanent && len(r.ListContent(id)) > 0 {
		return id, nil
	}
	it, err := queue.FindItemByPrefix(r, text)
	return it.ID, err
}

type eraser struct {
	ErasureRequest
	legalHoldSet
	service      *Service
	reportResult func(ErasureResult) error
	hasRetained  bool
	// retentionReasonsByCall has the retention reason of each model call on which retained mail depends.
	retentionReasonsByCall map[uuid.UUID]string
}

func (e *eraser) eraseAddress(ctx context.Context, search *addressSearch) error {
	var found []uuid.UUID
	for _, class := range []chain.Class{chain.ClassMail, chain.ClassContext} {
		owners := func(r *ledger.Reader, from uuid.UUID) iter.Seq[uuid.UUID] {
			return r.ScanOwners(class, from, uuid.Max())
		}
		if err := forEachPage(ctx, e.service.ledger, owners, search.matchOwner, func(_ context.Context, page []uuid.UUID) error {
			found = append(found, page...)
			return nil
		}); err != nil {
			return err
		}
	}
	// A model call is matched through its base, so the base is erased last in case of an interruption.
	slices.Reverse(found)
	if err := e.eraseInBatches(ctx, found); err != nil || e.DryRun {
		return err
	}
	return e.deleteAddressEntries(ctx, search.indexKeys)
}

func (e *eraser) eraseInBatches(ctx context.Context, owners []uuid.UUID) error {
	if err := e.loadCallRetentionReasons(owners); err != nil {
		return err
	}
	for batch := range slices.Chunk(owners, egress.MaintenanceBatchSize) {
		if err := e.eraseBatch(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// loadCallRetentionReasons must run before any of owners is erased, since that changes which calls a message is attributed to.
func (e *eraser) loadCallRetentionReasons(owners []uuid.UUID) error {
	callIDs := slices.DeleteFunc(slices.Clone(owners), func(owner uuid.UUID) bool { return chain.GetClass(owner) != chain.ClassContext })
	if len(callIDs) == 0 || slices.ContainsFunc(e.holds, LegalHold.coversAll) {
		return nil
	}
	e.retentionReasonsByCall = map[uuid.UUID]string{}
	return e.service.ledger.View(func(r *ledger.Reader) error {
		isRetained := func(message uuid.UUID) bool { return e.describeRetention(r, message) != "" }
		for call, message := range provenance.FindRetainedSourceCalls(r, callIDs, isRetained) {
			e.retentionReasonsByCall[call] = fmt.Sprintf("the call is evidence for message %s: %s", message, e.describeRetention(r, message))
		}
		return nil
	})
}

// forEachPage calls apply with each page of ids that match, outside any View.
func forEachPage(ctx context.Context, l *ledger.Ledger, ids func(r *ledger.Reader, from uuid.UUID) iter.Seq[uuid.UUID],
	match func(*ledger.Reader, uuid.UUID) bool, apply func(context.Context, []uuid.UUID) error,
) error {
	for from, more := uuid.Nil(), true; more; {
		var page []uuid.UUID
		err := l.View(func(r *ledger.Reader) error {
			scannedCount := 0
			more = false
			for id := range ids(r, from) {
				scannedCount++
				if scannedCount > egress.MaintenanceBatchSize {
					from, more = id, true
					break
				}
				if match(r, id) {
					page = append(page, id)
				}
			}
			return ctx.Err()
		})
		if err == nil && len(page) > 0 {
			err = apply(ctx, page)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *eraser) eraseBatch(ctx context.Context, owners []uuid.UUID) error {
	results, entries := make([]ErasureResult, len(owners)), make([]derivedIndexEntries, len(owners))
	err := e.service.ledger.View(func(r *ledger.Reader) error {
		for i, owner := range owners {
			reason := cmp.Or(e.describeBlockingHold(r, owner), e.retentionReasonsByCall[owner])
			results[i], entries[i] = ErasureResult{owner, getOwnerKind(r, owner), reason}, collectIndexEntries(r, owner)
		}
		return nil
	})
	if err == nil {
		err = e.service.ledger.Update(ctx, func(tx *ledger.Tx) error {
			trusts := approval.LoadTrustKeys(&tx.Reader)
			for i, owner := range owners {
				if results[i].RetentionReason == "" {
					results[i].RetentionReason = describeUnfinishedState(&tx.Reader, owner)
				}
				if results[i].RetentionReason == "" && !e.DryRun {
					entries[i].deleteEntries(tx, e.Address)
					e.eraseOwner(tx, owner, trusts[owner])
				}
			}
			return e.checkUnchanged(&tx.Reader)
		})
	}
	for _, result := range results {
		e.hasRetained = e.hasRetained || result.RetentionReason != ""
		if err == nil {
			err = e.reportResult(result)
		}
	}
	return err
}

func getOwnerKind(r *ledger.Reader, owner uuid.UUID) string {
	if _, found := queue.GetItem(r, owner); found {
		return "message"
	} else if _, found := inbound.GetMetadata(r, owner); found {
		return "inbound"
	} else if chain.GetClass(owner) == chain.ClassContext {
		return "context"
	}
	return "detail"
}

func (e *eraser) eraseOwner(tx *ledger.Tx, owner uuid.UUID, trustEntryKey []byte) {
	var record chain.Record
	if it, found := queue.GetItem(&tx.Reader, owner); found {
		record = queue.NewItemRecord(&it, chain.ContentErased)
	}
	if authorization.IsOpen(&tx.Reader, owner) {
		e.service.authorizations.Revoke(tx, egress.ContentErased, func(a authorization.Authorization) bool { return a.ID == owner })
	}
	if trustEntryKey != nil {
		approval.DeleteTrust(tx, trustEntryKey, e.Reviewer, egress.ContentErased)
	}
	tx.EraseContent(owner, e.Reviewer.AttributeRecord(record))
}
