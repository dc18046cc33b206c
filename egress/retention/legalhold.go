package retention

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// LegalHold exempts content from expiry and erasure: the content of MessageID, all content that contains Address, or all
// content if neither is set.
type LegalHold struct {
	// ID is the id of the hold's record, whose detail document stores the address and the note.
	ID        uuid.UUID `json:"id"`
	MessageID uuid.UUID `json:"message,omitzero"`
	legalHoldDetail
	PlacedBy     string       `json:"by"`
	PlacedAt     time.Time    `json:"since"`
	DetailSHA256 chain.Digest `json:"detail_sha256"`
}

type legalHoldDetail struct {
	Address mime.Address `json:"address,omitempty"`
	Note    string       `json:"note,omitempty"`
}

var legalHoldTable = ledger.NewTable[LegalHold]("legal-hold")

// ContentScope is an address, or a message id in a form that resolveOwner accepts.
type ContentScope struct {
	Message string       `json:"Message"`
	Address mime.Address `json:"Address"`
}

// PlaceLegalHold creates a legal hold on scope, or on all content if scope is empty.
func (s *Service) PlaceLegalHold(ctx context.Context, scope ContentScope, reviewer egress.Reviewer, note string) (hold LegalHold, err error) {
	if note, err = egress.SanitizeNote(s.credentials.Detector(), note); err != nil {
		return hold, err
	}
	detail := legalHoldDetail{scope.Address, note}
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		hold = LegalHold{ID: ledger.NewID(), PlacedBy: reviewer.Name, PlacedAt: tx.Now()}
		if scope.Message != "" {
			if hold.MessageID, err = resolveOwner(&tx.Reader, scope.Message); err != nil {
				return err
			}
			if len(tx.ListContent(hold.MessageID)) == 0 {
				return fmt.Errorf("%w: message %s cannot be held, since its content is erased or expired", egress.ErrInvalid, hold.MessageID)
			}
		}
		hold.DetailSHA256 = ledger.PutJSON(tx, hold.ID, detail)
		legalHoldTable.Put(tx, hold.ID[:], hold)
		r := reviewer.NewTypedRecord(chain.LegalHoldPlaced)
		r.ID, r.Ref, r.DetailSHA256 = hold.ID, hold.MessageID, hold.DetailSHA256
		tx.Append(r)
		return nil
	})
	hold.legalHoldDetail = detail
	return hold, err
}

// ReleaseLegalHold ends a legal hold.
func (s *Service) ReleaseLegalHold(ctx context.Context, id uuid.UUID, reviewer egress.Reviewer) error {
	return s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if _, found := legalHoldTable.Get(&tx.Reader, id[:]); !found {
			return fmt.Errorf("%w: no legal hold %s is in force", egress.ErrInvalid, id)
		}
		legalHoldTable.Delete(tx, id[:])
		r := reviewer.NewTypedRecord(chain.LegalHoldLifted)
		r.Ref = id
		tx.Append(r)
		return nil
	})
}

// ListLegalHolds returns the active holds by id. A hold whose detail is corrupt has no address, so it covers everything.
func ListLegalHolds(r *ledger.Reader) (holds []LegalHold) {
	for _, hold := range legalHoldTable.Scan(r, nil, ledger.Ascending) {
		hold.legalHoldDetail, _ = ledger.ReadJSON[legalHoldDetail](r, hold.ID, hold.DetailSHA256)
		holds = append(holds, hold)
	}
	return holds
}

// legalHoldSet is a snapshot of the active legal holds.
type legalHoldSet struct {
	holds []LegalHold
	// searches maps the id of each legal hold on an address to its addressSearch.
	searches map[uuid.UUID]*addressSearch
}

func loadLegalHoldSet(r *ledger.Reader) legalHoldSet {
	k := legalHoldSet{ListLegalHolds(r), map[uuid.UUID]*addressSearch{}}
	for _, hold := range k.holds {
		if hold.Address != "" {
			k.searches[hold.ID] = newAddressSearch(r, hold.Address)
			k.searches[hold.ID].addBaseCalls(r)
		}
	}
	return k
}

// describeBlockingHold describes a hold that covers owner, or returns "". It may read all of owner's content, so call it outside
// transactions.
func (s legalHoldSet) describeBlockingHold(r *ledger.Reader, owner uuid.UUID) string {
	for _, hold := range s.holds {
		if hold.ID == owner || hold.MessageID == owner || hold.coversAll() ||
			hold.Address != "" && s.searches[hold.ID].matchOwner(r, owner) {
			return "legal hold " + hold.ID.String() + " covers the content"
		}
	}
	return ""
}

// describeRetention returns why owner's content may not be erased, or "".
func (s legalHoldSet) describeRetention(r *ledger.Reader, owner uuid.UUID) string {
	return cmp.Or(s.describeBlockingHold(r, owner), describeUnfinishedState(r, owner))
}

func (h LegalHold) coversAll() bool { return h.MessageID == uuid.Nil() && h.Address == "" }

// errLegalHoldAdded aborts an erasure that was planned before a legal hold was placed.
var errLegalHoldAdded = fmt.Errorf("%w: a legal hold was placed during the erasure; try again", egress.ErrStale)

// checkUnchanged fails if an active hold is missing from the snapshot. It scans all holds, since a new id sorts first after
// a clock rollback.
func (s legalHoldSet) checkUnchanged(r *ledger.Reader) error {
	for _, hold := range legalHoldTable.Scan(r, nil, ledger.Ascending) {
		if _, known := slices.BinarySearchFunc(s.holds, hold, func(a, b LegalHold) int { return a.ID.Compare(b.ID) }); !known {
			return errLegalHoldAdded
		}
	}
	return nil
}

// describeUnfinishedState returns why message owner still needs its content, or "".
func describeUnfinishedState(r *ledger.Reader, owner uuid.UUID) string {
	switch it, _ := queue.GetItem(r, owner); {
	case it.State == item.Held:
		return "the message is held; approve, deny or withdraw it first"
	case it.State.QueueKind() == item.OutboundQueue:
		return "the message is " + string(it.State) + "; wait for it to be sent, or withdraw it"
	case it.State.QueueKind() != item.NoQueue:
		return "the message is " + string(it.State) + "; resend or close it first"
	}
	return ""
}
