package hub

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/queue"
)

// BroadcastResult is the outcome of a command to every sidecar.
type BroadcastResult struct {
	AppliedCount int `json:"applied"`
	// PendingLedgers lists the ledgers that have not replied. They receive the command when they reconnect.
	PendingLedgers []string `json:"waiting"`
	// RejectionReasons maps a ledger's label to its reason.
	RejectionReasons map[string]string `json:"rejected"`
}

func summarizeReplies[Out any](replies []rpc.Reply[Out]) BroadcastResult {
	result := BroadcastResult{PendingLedgers: []string{}, RejectionReasons: map[string]string{}}
	for _, r := range replies {
		switch {
		case r.Err == nil:
			result.AppliedCount++
		case errors.Is(r.Err, rpc.ErrNoResponse):
			result.PendingLedgers = append(result.PendingLedgers, r.Label)
		default:
			result.RejectionReasons[r.Label] = r.Err.Error()
		}
	}
	slices.Sort(result.PendingLedgers)
	return result
}

// Err returns an error naming one of the sidecars that rejected the command, or nil if none did.
func (r BroadcastResult) Err() error {
	for label, reason := range r.RejectionReasons {
		return fmt.Errorf("%d of the sidecars rejected it; %s says: %s", len(r.RejectionReasons), label, reason)
	}
	return nil
}

// listPauses includes pauses made on a single sidecar.
func (s *Service) listPauses(ctx context.Context, _ admin.None) ([]queue.Pause, error) {
	return store.QueryStructs[queue.Pause](ctx, s.Store.DB, `SELECT DISTINCT ON (agent) agent,
			CASE WHEN ledger = 0 THEN author ELSE author || ' on ' || label END, pauses.since
		FROM pauses JOIN ledgers ON id = ledger WHERE state <> 'retired' ORDER BY agent, ledger`)
}

func (s *Service) pauseSending(ctx context.Context, request admin.PauseRequest) (int, error) {
	messageCount, result, err := s.SetPaused(ctx, true, request)
	return messageCount, errors.Join(err, result.Err())
}

func (s *Service) resumeSending(ctx context.Context, request admin.PauseRequest) (int, error) {
	messageCount, result, err := s.SetPaused(ctx, false, request)
	return messageCount, errors.Join(err, result.Err())
}

// SetPaused pauses or resumes on every sidecar, including those that join later. messageCount is the number of messages held
// or requeued by the sidecars that replied.
func (s *Service) SetPaused(ctx context.Context, pause bool, change admin.PauseRequest) (messageCount int, result BroadcastResult, err error) {
	e, apply := rpc.NewRequest(admin.Resume, &change.RequestedBy), rpc.ResumeFleet
	if pause {
		e, apply = rpc.NewRequest(admin.Pause, &change.RequestedBy), rpc.PauseFleet
	}
	request := admin.PauseRequest{Agent: change.Agent, RequestedBy: rpc.TagHubReviewer(change.RequestedBy), Note: s.Store.Detector.Mask(change.Note)}
	replies, err := s.RPC.CollectReplies[int](ctx, e, rpc.CommandTimeout, func() error {
		return s.Store.RunWithFleetLock(ctx, func(t *store.Tx) error { return apply(t, e, request) })
	})
	for _, r := range replies {
		messageCount += r.Result
	}
	return messageCount, summarizeReplies(replies), err
}

// UnavailableAddress replaces the address of a trusted recipient whose sidecar does not reply.
const UnavailableAddress = "(its sidecar does not answer)"

// listTrusts implements admin.ListTrusts. A trust applies only to the sidecar where it was granted.
func (s *Service) listTrusts(ctx context.Context, _ admin.None) (trusts []approval.TrustedRecipient, err error) {
	rows, err := store.QueryStructs[struct {
		Ledger           int64
		Label, Origin    string
		IsOnline         bool
		ID               uuid.UUID
		Agent, GrantedBy string
		GrantedAt        time.Time
	}](ctx, s.Store.DB, `SELECT ledger, label, origin, `+store.IsOnlineSQL+`, trusts.id, agent, author, trusts.since
		FROM trusts JOIN ledgers ON ledgers.id = ledger WHERE state <> 'retired' ORDER BY trusts.since`)
	if err != nil {
		return nil, err
	}
	var targets []rpc.Target
	for _, t := range rows {
		if l := (rpc.Target{ID: t.Ledger, Label: t.Label, Origin: t.Origin}); t.IsOnline && !slices.Contains(targets, l) {
			targets = append(targets, l)
		}
	}
	replies, err := s.RPC.QuerySidecars(ctx, admin.ListTrustedRecipients, targets, rpc.ListTimeout, rpc.NewConstantInput(admin.None{}))
	type trustKey struct {
		ledger int64
		id     uuid.UUID
	}
	reportedTrusts := map[trustKey]approval.TrustedRecipient{}
	for _, r := range replies {
		for _, t := range r.Result {
			reportedTrusts[trustKey{r.ID, t.ID}] = t
		}
	}
	for _, t := range rows {
		trust, found := reportedTrusts[trustKey{t.Ledger, t.ID}]
		if !found {
			trust = approval.TrustedRecipient{ID: t.ID, Agent: t.Agent, Address: UnavailableAddress, By: t.GrantedBy, Since: t.GrantedAt}
		}
		trust.By += " on " + t.Label
		trusts = append(trusts, trust)
	}
	return trusts, err
}

// revokeTrust implements admin.RevokeTrust. The command stays queued for an offline sidecar.
func (s *Service) revokeTrust(ctx context.Context, request admin.RevokeTrustRequest) (admin.None, error) {
	id, by := request.ID, request.RequestedBy
	targets, err := store.QueryStructs[rpc.Target](ctx, s.Store.DB, rpc.ActiveSidecarsSQL+` AND id IN (SELECT ledger FROM trusts WHERE id = $1)`, id)
	if err == nil && len(targets) == 0 {
		err = fmt.Errorf("%w: no recipient is trusted under %s", egress.ErrInvalid, id)
	}
	for _, l := range targets {
		r, sendErr := s.RPC.ExecuteCommand[admin.None](ctx, rpc.NewRequest(admin.RevokeTrust, &by), l, admin.RevokeTrustRequest{ID: id, RequestedBy: rpc.TagHubReviewer(by)})
		if errors.Is(r.Err, rpc.ErrNoResponse) {
			r.Err = fmt.Errorf("%w; the trust ends when it is back", r.Err)
		}
		err = errors.Join(err, sendErr, r.Err)
	}
	return admin.None{}, err
}

// HasAgentSubmitted reports whether agent has submitted a message to any sidecar.
func (s *Service) HasAgentSubmitted(ctx context.Context, agent string) (sent bool, err error) {
	err = s.Store.DB.QueryRow(ctx, `SELECT EXISTS (SELECT FROM messages WHERE agent = $1)`, agent).Scan(&sent)
	return sent, err
}
