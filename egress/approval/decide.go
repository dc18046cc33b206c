// Package approval records approval requests, reviewers' decisions and the recipients that they trust.
package approval

import (
	"context"
	"errors"
	"fmt"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy/detect"
)

// Service applies decisions to the items of a queue.
type Service struct {
	ledger      *ledger.Ledger
	credentials *detect.CredentialRegistry
	queue       *queue.Queue
}

// NewService returns the Service for q, the queue of l.
func NewService(l *ledger.Ledger, credentials *detect.CredentialRegistry, q *queue.Queue) *Service {
	return &Service{l, credentials, q}
}

// ErrRefused matches the error of any decision that the item's state or rules do not allow.
var ErrRefused = errors.New("the decision is not allowed")

type refusedDecisionError struct{ error }

func (e refusedDecisionError) Unwrap() []error { return []error{e.error, ErrRefused} }

// ErrDuplicateDecision is wrapped by the refusal of a decision that the same reviewer already made.
var ErrDuplicateDecision = errors.New("your decision is already recorded")

// Action is an operation that a reviewer applies to an item.
type Action string

// Values of Decision.Action.
const (
	ActionApprove  Action = "approve"
	ActionDeny     Action = "deny"
	ActionResend   Action = "resend"
	ActionClose    Action = "close"
	ActionWithdraw Action = "withdraw"
)

// Decision is a reviewer's action on one item.
type Decision struct {
	ID       uuid.UUID       `json:"ID"`
	Action   Action          `json:"Step"`
	Reviewer egress.Reviewer `json:"Reviewer"`
	Note     string          `json:"Note"`
	// Binding, if set, must equal the item's binding.
	Binding chain.Digest `json:"Binding"`
	// Revision, if set, must equal the item's revision for a resend or a close. A message can enter state unknown repeatedly
	// under one binding.
	Revision int `json:"Revision"`
	// Passkey, if set, must have signed the result of BuildStatement.
	Passkey *passkey.Assertion `json:"Passkey"`
	// Choice is the 1-based index of the option that answers a question.
	Choice int `json:"Choice"`
	// TrustedRecipients lists recipients that the approval also marks as trusted.
	TrustedRecipients []mime.Address `json:"Trust"`
}

// BuildStatement returns the statement that a passkey signs for the decision.
func (d *Decision) BuildStatement() passkey.Statement {
	s := passkey.Statement{Action: string(d.Action), Binding: d.Binding, Choice: d.Choice}
	// Another approver's vote changes the revision, and must not invalidate this decision.
	if d.Action == ActionResend || d.Action == ActionClose {
		s.Revision = d.Revision
	}
	return s
}

// ApplyDecision applies a reviewer's action. Of two concurrent decisions, the first to commit takes effect.
func (s *Service) ApplyDecision(ctx context.Context, d Decision) (item.Item, error) {
	note, err := egress.SanitizeNote(s.credentials.Detector(), d.Note)
	if err != nil {
		return item.Item{}, err
	}
	detail := egress.DecisionDetail{Note: note, Choice: d.Choice, Revision: d.BuildStatement().Revision, Passkey: d.Passkey}
	if d.Passkey != nil {
		if err := d.Passkey.VerifyStatement(d.BuildStatement()); err != nil {
			return item.Item{}, fmt.Errorf("%w: %w", egress.ErrInvalid, err)
		}
	}
	return s.queue.CommitTransition(ctx, d.ID, func(tx *ledger.Tx, it *item.Item) (chain.Record, error) {
		if (!d.Binding.IsZero() || d.Passkey != nil) && d.Binding != it.Binding() {
			return chain.Record{}, refusedDecisionError{egress.ErrStale}
		}
		t, err := d.applyToItem(tx, it)
		if err != nil {
			if d.isRecorded(&tx.Reader) {
				err = fmt.Errorf("%w: %w", ErrDuplicateDecision, err)
			}
			return chain.Record{}, refusedDecisionError{err}
		}
		r := d.Reviewer.AttributeRecord(queue.NewItemRecord(it, t))
		if detail != (egress.DecisionDetail{}) {
			r.DetailSHA256 = ledger.PutJSON(tx, it.ID, detail)
		}
		return r, nil
	})
}

var actionByRecordType = map[chain.Type]Action{
	chain.MessageVote: ActionApprove, chain.MessageApproved: ActionApprove, chain.MessageDenied: ActionDeny,
	chain.MessageRequeued: ActionResend, chain.MessageClosed: ActionClose, chain.MessageWithdrawn: ActionWithdraw,
}

func (d *Decision) isRecorded(r *ledger.Reader) bool {
	for _, line := range r.ScanMessageLines(d.ID) {
		record, err := chain.ParseRecord(line)
		if err != nil || actionByRecordType[record.Type] != d.Action || record.DecidedBy != d.Reviewer.Name {
			continue
		}
		// A decision without a note, choice or revision has no detail.
		detail, _ := ledger.ReadJSON[egress.DecisionDetail](r, d.ID, record.DetailSHA256)
		if detail.Choice == d.Choice && detail.Revision == d.BuildStatement().Revision {
			return true
		}
	}
	return false
}

func (d *Decision) applyToItem(tx *ledger.Tx, it *item.Item) (chain.Type, error) {
	if revision := d.BuildStatement().Revision; revision != 0 && revision != it.Revision {
		return "", egress.ErrStale
	}
	switch d.Action {
	case ActionApprove:
		err := it.Approve(item.Vote{By: d.Reviewer.Name, Groups: d.Reviewer.Groups, Time: tx.Now(), Choice: d.Choice})
		if err == nil && len(d.TrustedRecipients) > 0 {
			err = trustRecipients(tx, it, d.Reviewer, d.TrustedRecipients)
		}
		if it.State == item.Held {
			return chain.MessageVote, err
		}
		return chain.MessageApproved, err
	case ActionDeny:
		return chain.MessageDenied, it.Deny()
	case ActionResend:
		return chain.MessageRequeued, it.Resend(tx.Now())
	case ActionClose:
		return chain.MessageClosed, it.Close()
	case ActionWithdraw:
		return chain.MessageWithdrawn, it.Withdraw()
	}
	return "", fmt.Errorf("%w: unknown action %q", egress.ErrInvalid, d.Action)
}

// WithdrawMessage cancels the caller's message id. It returns ErrNotFound for another agent's message.
func (s *Service) WithdrawMessage(ctx context.Context, caller egress.Caller, id uuid.UUID) (item.Item, error) {
	return s.queue.CommitTransition(ctx, id, func(_ *ledger.Tx, it *item.Item) (chain.Record, error) {
		if it.Agent != caller.Agent {
			return chain.Record{}, egress.ErrNotFound
		}
		err := it.Withdraw()
		r := queue.NewItemRecord(it, chain.MessageWithdrawn)
		r.Actor = caller.FormatActor()
		return r, err
	})
}
