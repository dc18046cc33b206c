// Package retention erases content on request or by age, unless a legal hold or an unfinished message needs it.
package retention

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/policy/detect"
)

// Service erases the content of a ledger.
type Service struct {
	ledger         *ledger.Ledger
	credentials    *detect.CredentialRegistry
	events         *event.Recorder
	queue          *queue.Queue
	authorizations *authorization.Store
	captureFlusher *calls.Flusher
}

// NewService returns the Service of l.
func NewService(l *ledger.Ledger, credentials *detect.CredentialRegistry, events *event.Recorder, q *queue.Queue,
	authorizations *authorization.Store, capture *calls.Flusher,
) *Service {
	return &Service{l, credentials, events, q, authorizations, capture}
}

// Periods is the retention period of each content class. Zero is unlimited.
type Periods struct{ Mail, Context time.Duration }

// ExpireContent erases content older than its retention period, unless a legal hold or an unfinished operation needs it. It
// reads no newer content. Ages come from the ledger's Timeline, so a clock step does not increase them.
func (s *Service) ExpireContent(ctx context.Context, periods Periods) error {
	var timeline ledger.Timeline
	if err := s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		timeline = s.queue.ApplyClockStep(tx)
		return nil
	}); err != nil {
		return err
	}
	var k legalHoldSet
	var trusts map[uuid.UUID][]byte
	err := s.ledger.View(func(r *ledger.Reader) error {
		k, trusts = loadLegalHoldSet(r), approval.LoadTrustKeys(r)
		return nil
	})
	if err != nil || slices.ContainsFunc(k.holds, LegalHold.coversAll) {
		return err
	}
	// entries has the derived index entries of the current page.
	entries := map[uuid.UUID]derivedIndexEntries{}
	collectIfErasable := func(r *ledger.Reader, owner uuid.UUID) bool {
		if trusts[owner] != nil || authorization.IsOpen(r, owner) || describeUnfinishedState(r, owner) != "" || k.describeBlockingHold(r, owner) != "" {
			return false
		}
		entries[owner] = collectIndexEntries(r, owner)
		return true
	}
	for class, age := range []time.Duration{chain.ClassMail: periods.Mail, chain.ClassContext: periods.Context} {
		if age == 0 || err != nil {
			continue
		}
		class, before := chain.Class(class), s.ledger.Now().Add(-age)
		listOldOwners := func(r *ledger.Reader, from uuid.UUID) iter.Seq[uuid.UUID] {
			return r.ScanOwners(class, from, chain.ComputeMinID(before))
		}
		isRetained := func(owner uuid.UUID) bool { return timeline.ComputeAge(owner) < age }
		isExpired := func(r *ledger.Reader, owner uuid.UUID) bool { return !isRetained(owner) && collectIfErasable(r, owner) }
		err = forEachPage(ctx, s.ledger, listOldOwners, isExpired, func(ctx context.Context, owners []uuid.UUID) error {
			defer clear(entries)
			return s.ledger.Update(ctx, func(tx *ledger.Tx) error {
				timeline = s.queue.ApplyClockStep(tx)
				owners = slices.DeleteFunc(owners, func(owner uuid.UUID) bool {
					return isRetained(owner) || describeUnfinishedState(&tx.Reader, owner) != ""
				})
				for _, owner := range owners {
					entries[owner].deleteEntries(tx, "")
				}
				// The record permits all older content to be absent, so its bound is not taken from the clock.
				if len(owners) > 0 {
					tx.ExpireContent(class, chain.GetIDTime(owners[len(owners)-1]).Add(time.Millisecond), owners)
				}
				return k.checkUnchanged(&tx.Reader)
			})
		})
	}
	return errors.Join(err, s.ledger.Content.Purge(ctx))
}
