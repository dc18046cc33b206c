package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/ingest"
	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger/chain"
)

// eraseTimeout is long because a sidecar scans all of its content to find an address.
const eraseTimeout = 10 * time.Minute

var errLegalHold = errors.New("legal holds retain messages of retired sidecars")

// ErasureResult is the outcome of erasing one owner's content on one sidecar.
type ErasureResult struct {
	Ledger string `json:"ledger"`
	retention.ErasureResult
}

// Erase erases a message on its sidecar, or an address on every sidecar. Messages of retired ledgers are removed from the
// index and no longer read from the archive, unless a legal hold covers them.
func (s *Service) Erase(ctx context.Context, erasure retention.ErasureRequest) (list []ErasureResult, result BroadcastResult, err error) {
	if (erasure.Message == "") == (erasure.Address == "") {
		return nil, result, fmt.Errorf("%w: give a message or an address", egress.ErrInvalid)
	}
	r := store.NewOperatorRecord(erasure.Reviewer, store.ErasureRequested)
	var sidecars store.Filter
	if erasure.Message != "" {
		m, err := s.index.findByIDPrefix(ctx, erasure.Message)
		if err != nil {
			return nil, result, err
		}
		erasure.Message, r.Ref = m.ID.String(), m.ID
		// After a fork or restore, the ancestor ledgers hold copies.
		sidecars.AddCondition(`(id = ? OR id IN (SELECT unnest(elders) FROM ledgers WHERE id = ?))`, m.LedgerID, m.LedgerID)
	}
	e := rpc.NewRequest(admin.Erase, new(erasure.Reviewer))
	erasure.Reviewer = rpc.TagHubReviewer(erasure.Reviewer)
	if erasure.DryRun {
		e = rpc.NewRequest(admin.PreviewErasure, nil)
	}
	replies, err := s.RPC.CollectReplies[[]retention.ErasureResult](ctx, e, eraseTimeout, func() error {
		return s.Store.RunWithFleetLock(ctx, func(t *store.Tx) (err error) {
			if list, err = eraseRetiredIndexEntries(t, erasure); err != nil {
				return err
			}
			to, err := store.QueryStructs[rpc.Target](ctx, t, rpc.ActiveSidecarsSQL+` AND `+sidecars.BuildWhereClause(), sidecars.Args...)
			if err != nil {
				return err
			}
			if !erasure.DryRun {
				t.AddRecord(r, "")
			}
			return rpc.QueueRequest(t, e, to, rpc.NewConstantInput(erasure))
		})
	})
	result = summarizeReplies(replies)
	if err == nil && !erasure.DryRun && slices.ContainsFunc(list, func(r ErasureResult) bool { return r.RetentionReason != "" }) {
		err = errors.Join(fmt.Errorf("%w; %d active sidecars have not answered",
			errLegalHold, len(result.PendingLedgers)), result.Err())
	}
	for _, r := range replies {
		for _, erased := range r.Result {
			list = append(list, ErasureResult{r.Label, erased})
		}
	}
	return list, result, err
}

// applyPendingErasures applies to the hub's index the erasures that a retired ledger never acknowledged.
func applyPendingErasures(t *store.Tx, ledger int64) error {
	inputs, err := store.QueryColumn[[]byte](t.Ctx, t, `SELECT input FROM commands WHERE ledger = $1 AND op = $2 AND `+rpc.PendingCommandSQL, ledger, admin.Erase.Name)
	for _, input := range inputs {
		var erasure retention.ErasureRequest
		if err := json.Unmarshal(fleet.StripSalt(input), &erasure); err != nil {
			return err
		}
		if _, err := eraseRetiredIndexEntries(t, erasure); err != nil {
			return err
		}
	}
	return err
}

// eraseRetiredIndexEntries erases the index entries of the matching messages in retired ledgers.
func eraseRetiredIndexEntries(t *store.Tx, erasure retention.ErasureRequest) (list []ErasureResult, err error) {
	var f store.Filter
	f.AddCondition(`NOT m.erased AND NOT ` + inActiveLedgerSQL)
	if erasure.Message != "" {
		f.AddCondition(`m.id = ?`, erasure.Message)
	} else {
		f.AddCondition(`m.id IN (SELECT message FROM terms WHERE term = ?)`, t.Store.IndexSecret.HashRecipient(erasure.Address))
	}
	found, err := store.QueryStructs[struct {
		ID     uuid.UUID
		Ledger int64
		Label  string
	}](t.Ctx, t, `SELECT m.id, m.ledger, label FROM messages m JOIN ledgers l ON l.id = m.ledger WHERE `+f.BuildWhereClause(), f.Args...)
	var ids []uuid.UUID
	holdsByLedger := map[int64]legalHolds{}
	for _, m := range found {
		if holdsByLedger[m.Ledger] == nil {
			if holdsByLedger[m.Ledger], err = loadLegalHolds(t, m.Ledger); err != nil {
				return nil, err
			}
		}
		reason := holdsByLedger[m.Ledger].describeRetention(m.ID)
		if reason == "" {
			ids = append(ids, m.ID)
		}
		list = append(list, ErasureResult{m.Label, retention.ErasureResult{ID: m.ID, Kind: "index entry", RetentionReason: reason}})
	}
	if err != nil || erasure.DryRun {
		return list, err
	}
	return list, t.ExecSQL(ingest.BuildIndexErasureSQL(`id = ANY ($1)`), ids)
}

// legalHolds maps a message to a legal hold on it. The nil id maps to a hold on an address or on everything: records omit
// the address, so the hub applies both to every message.
type legalHolds map[uuid.UUID]uuid.UUID

// loadLegalHolds returns the holds in force in ledger, and in its active ancestors, which store copies of its messages.
func loadLegalHolds(t *store.Tx, ledger int64) (legalHolds, error) {
	rows, err := store.QueryStructs[struct {
		Ledger int64
		Line   []byte
	}](t.Ctx, t, `SELECT ledger, line FROM records WHERE type IN ($2, $3) AND ledger IN (
		SELECT id FROM ledgers WHERE id = $1 OR state <> 'retired' AND id IN (SELECT unnest(elders) FROM ledgers WHERE id = $1)
	) ORDER BY ledger, seq`, ledger, chain.LegalHoldPlaced, chain.LegalHoldLifted)
	if err != nil {
		return nil, err
	}
	type holdKey struct {
		ledger int64
		id     uuid.UUID
	}
	messageByHold := map[holdKey]uuid.UUID{}
	for _, row := range rows {
		var record chain.Record
		if err := json.Unmarshal(row.Line, &record); err != nil {
			return nil, fmt.Errorf("parsing a legal hold record of ledger %d: %w", row.Ledger, err)
		}
		if record.Type == chain.LegalHoldPlaced {
			messageByHold[holdKey{row.Ledger, record.ID}] = record.Ref
		} else {
			delete(messageByHold, holdKey{row.Ledger, record.Ref})
		}
	}
	holds := legalHolds{}
	for key, message := range messageByHold {
		holds[message] = key.id
	}
	return holds, nil
}

// describeRetention returns why message may not be erased, or "".
func (h legalHolds) describeRetention(message uuid.UUID) string {
	if id, found := h[message]; found {
		return "legal hold " + id.String() + " covers the message"
	}
	if id, found := h[uuid.Nil()]; found {
		return "legal hold " + id.String() + ", on an address or on all content, may cover the message"
	}
	return ""
}
