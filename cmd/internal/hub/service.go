// Package hub implements the operator service, administration and maintenance of a fleet of sidecars. Replicas and CLI
// commands share only the database.
package hub

import (
	"context"
	"errors"
	"fmt"
	"time"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/provenance"
	"github.com/outseal/outseal/egress/view"
)

// voteTTL bounds how long a decision stays queued for its sidecar, after which it may be outdated.
const voteTTL = time.Hour

// Service is the admin.Executor over all sidecars of a fleet.
type Service struct {
	admin.HandlerTable
	Store   *store.Store
	RPC     *rpc.Client
	Fleet   *Fleet
	index   messageIndex
	archive archiveReader
}

// NewService returns the operator service of the fleet in db.
func NewService(db *store.Store) *Service {
	client := &rpc.Client{Store: db}
	s := &Service{HandlerTable: admin.HandlerTable{}, Store: db, RPC: client, Fleet: &Fleet{db, client}, index: messageIndex{db}, archive: archiveReader{db}}
	s.AddHandler(admin.ListMessages, s.listMessages)
	s.AddHandler(admin.GetMessage, s.getMessage)
	s.AddHandler(admin.GetPayload, s.getPayload)
	s.AddHandler(admin.GetAttachment, s.getAttachment)
	s.AddHandler(admin.FindRelatedMessages, s.findRelatedMessages)
	s.AddHandler(admin.Decide, s.submitDecision)
	s.AddHandler(admin.ListQueue, s.listQueue)
	s.AddHandler(admin.WaitForQueueChange, s.waitForQueueChange)
	s.AddHandler(admin.SearchMessages, s.searchMessages)
	s.AddHandler(admin.ListLatestRecords, s.listLatestRecords)
	s.AddHandler(admin.GetOverview, s.getOverview)
	s.AddHandler(admin.GetLedgerStatus, s.getLedgerStatus)
	s.AddHandler(admin.BuildProof, s.buildProof)
	s.AddHandler(admin.BuildProvenanceReport, s.buildProvenanceReport)
	s.AddHandler(admin.ListPauses, s.listPauses)
	s.AddHandler(admin.Pause, s.pauseSending)
	s.AddHandler(admin.Resume, s.resumeSending)
	s.AddHandler(admin.ListTrustedRecipients, s.listTrusts)
	s.AddHandler(admin.RevokeTrust, s.revokeTrust)
	return s
}

func (s *Service) getMessage(ctx context.Context, id string) (view.Detail, error) {
	m, err := s.index.findByIDPrefix(ctx, id)
	if err != nil {
		return view.Detail{}, err
	}
	d, err := s.querySidecar(ctx, admin.GetMessage, m, m.ID.String())
	if !errors.Is(err, rpc.ErrNoResponse) {
		if err == nil && d.Binding != m.computeBinding() {
			return view.Detail{}, fmt.Errorf("the sidecar %s shows another message than it recorded", m.Label)
		}
		d.Sidecar = m.Label
		return d, err
	}
	recorded, contentErr, err := s.archive.loadRecordedMessage(ctx, m)
	if err != nil {
		return d, err
	}
	if d, err = recorded.BuildDetail(); contentErr != nil {
		d.UnavailableReason = contentErr.Error()
	} else if err != nil {
		d.UnavailableReason = err.Error()
	}
	d.Rules, d.Sidecar = m.Rules, m.Label
	return d, nil
}

// querySidecarOrArchive runs op on the sidecar of message id, and falls back to archived if it does not reply.
func (s *Service) querySidecarOrArchive[In, Out any](ctx context.Context, op *admin.Operation[In, admin.None, Out], id string,
	input func(id string) In, archived func(messageRow, view.RecordedMessage) (Out, error),
) (out Out, err error) {
	m, err := s.index.findByIDPrefix(ctx, id)
	if err != nil {
		return out, err
	}
	out, err = s.querySidecar(ctx, op, m, input(m.ID.String()))
	if !errors.Is(err, rpc.ErrNoResponse) {
		return out, err
	}
	recorded, contentErr, err := s.archive.loadRecordedMessage(ctx, m)
	if err != nil {
		return out, err
	}
	if out, err = archived(m, recorded); err != nil && contentErr != nil {
		err = contentErr
	}
	return out, err
}

func getIDInput(id string) string { return id }

func (s *Service) getPayload(ctx context.Context, id string) ([]byte, error) {
	return s.querySidecarOrArchive(ctx, admin.GetPayload, id, getIDInput, func(_ messageRow, r view.RecordedMessage) ([]byte, error) { return r.GetPayload() })
}

func (s *Service) getAttachment(ctx context.Context, ref view.AttachmentRef) (view.AttachmentContent, error) {
	newRef := func(id string) view.AttachmentRef {
		ref.ID = id
		return ref
	}
	return s.querySidecarOrArchive(ctx, admin.GetAttachment, ref.ID, newRef, func(_ messageRow, r view.RecordedMessage) (view.AttachmentContent, error) {
		return r.GetAttachment(ref)
	})
}

// findRelatedMessages searches only the message's own ledger.
func (s *Service) findRelatedMessages(ctx context.Context, id string) (admin.RelatedMessages, error) {
	m, err := s.index.findByIDPrefix(ctx, id)
	if err != nil || !m.IsOnline {
		return admin.RelatedMessages{Partial: true}, err
	}
	related, err := s.querySidecar(ctx, admin.FindRelatedMessages, m, m.ID.String())
	if errors.Is(err, rpc.ErrNoResponse) {
		return admin.RelatedMessages{Partial: true}, nil
	}
	return related, err
}

func (s *Service) buildProvenanceReport(ctx context.Context, q provenance.Query) (out provenance.Report, err error) {
	messages, err := s.index.findByIDOrMessageID(ctx, q.ID)
	if err != nil {
		return out, err
	}
	return s.querySidecar(ctx, admin.BuildProvenanceReport, messages[0], q)
}

// submitDecision sends a signed vote, which the sidecar checks and counts.
func (s *Service) submitDecision(ctx context.Context, d approval.Decision) (view.Summary, error) {
	m, err := s.index.findByIDPrefix(ctx, d.ID.String())
	switch {
	case err != nil:
		return view.Summary{}, err
	case m.IsRetired:
		return view.Summary{}, fmt.Errorf("%w: %s", approval.ErrRefused, m.describeUnavailability())
	case d.Binding != m.computeBinding():
		return view.Summary{}, fmt.Errorf("%w: %w", approval.ErrRefused, egress.ErrStale)
	case !m.IsOnline && isPastCancellation(d.Action, m.State):
		return view.Summary{}, fmt.Errorf("%w: cannot %s a message that is %s, and its sidecar is offline", approval.ErrRefused, d.Action, m.State)
	}
	e := rpc.NewRequest(admin.Decide, new(d.Reviewer))
	e.Binding, e.ExpiresAt = d.Binding, time.Now().Add(voteTTL).UTC()
	d.Reviewer, d.Note = rpc.TagHubReviewer(d.Reviewer), s.Store.Detector.Mask(d.Note)
	var mayBeReleased bool
	replies, err := s.RPC.CollectReplies[view.Summary](ctx, e, rpc.CommandTimeout, func() error {
		return s.Store.RunTransaction(ctx, func(t *store.Tx) (err error) {
			if mayBeReleased, err = rpc.ResolveVoteConflicts(t, m.LedgerID, d); err != nil {
				return err
			}
			return rpc.QueueRequest(t, e, []rpc.Target{m.getTarget()}, rpc.NewConstantInput(d))
		})
	})
	if err != nil {
		return view.Summary{}, err
	}
	r := replies[0]
	switch err = r.Err; {
	case errors.Is(err, rpc.ErrNoResponse) && mayBeReleased:
		err = fmt.Errorf("%w; an earlier vote to send was already handed to it, so the mail may have been sent. "+
			"Your %s counts only if the sidecar did not apply that vote", err, d.Action)
	case errors.Is(err, rpc.ErrNoResponse):
		err = fmt.Errorf("%w; your decision is queued, and counts if the sidecar is back within an hour", err)
	}
	if err == nil && r.Result.ID == uuid.Nil() {
		// The command was delivered twice, and the second response carries no result.
		list, err := s.listMessages(ctx, admin.Query{IDs: []uuid.UUID{m.ID}})
		if len(list) == 0 {
			return view.Summary{}, err
		}
		return list[0], err
	}
	return r.Result, err
}

// isPastCancellation reports whether step can no longer stop a message in the given state.
func isPastCancellation(step approval.Action, state item.State) bool {
	return step == approval.ActionDeny && state != item.Held ||
		step == approval.ActionWithdraw && new(item.Item{State: state}).Withdraw() != nil ||
		step == approval.ActionClose && new(item.Item{State: state}).Close() != nil
}

// querySidecar runs the read-only operation op on the ledger that owns m.
func (s *Service) querySidecar[In, Out any](ctx context.Context, op *admin.Operation[In, admin.None, Out], m messageRow, in In) (out Out, err error) {
	if !m.MayBeOnline {
		return out, rpc.NewNoResponseError(m.Label)
	}
	replies, err := s.RPC.QuerySidecars(ctx, op, []rpc.Target{m.getTarget()}, rpc.ReadTimeout, rpc.NewConstantInput(in))
	if err != nil {
		return out, err
	}
	return replies[0].Result, replies[0].Err
}
