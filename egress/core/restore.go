package core

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// RestoreResult summarizes a restore.
type RestoreResult struct {
	PublicKey   string `json:"key"`
	RecordCount uint64 `json:"records"`
	// UnknownCount counts the messages that may have been sent after the backup was made.
	UnknownCount int `json:"unknown"`
	// HeldCount counts the messages that require a quorum and remain held.
	HeldCount                 int `json:"held_again"`
	RevokedAuthorizationCount int `json:"voided_authorizations"`
	// Loss is set by AcceptLoss.
	Loss *ledger.RecordLoss `json:"loss,omitempty"`
}

// Restore creates dir from backup. Items that were unfinished in the backup may have finished since, so none resumes
// automatically.
func Restore(ctx context.Context, backup io.Reader, dir string, reviewer egress.Reviewer) (result RestoreResult, err error) {
	err = ledger.Restore(ctx, backup, dir, reviewer.NewRecord(), func(l *ledger.Ledger) error {
		return result.invalidatePendingItems(ctx, l, "restored from a backup; it may have been sent after the backup was made")
	})
	return result, err
}

// AcceptLoss is Restore from the intact records of a directory whose log is corrupt.
func AcceptLoss(ctx context.Context, dir string, opts ledger.Options, reviewer egress.Reviewer) (result RestoreResult, err error) {
	loss, err := ledger.AcceptLoss(ctx, dir, opts, reviewer.NewRecord(), func(l *ledger.Ledger) error {
		return result.invalidatePendingItems(ctx, l, "recovered from a damaged log; the lost records may say that it was sent")
	})
	if err != nil {
		return RestoreResult{}, err
	}
	result.Loss = &loss
	result.RecordCount++ // LEDGER_RECOVERED
	return result, nil
}

// invalidatePendingItems revokes all authorizations, and marks unfinished mail for an operator with note.
func (result *RestoreResult) invalidatePendingItems(ctx context.Context, l *ledger.Ledger, note string) error {
	s, err := NewServices(l, gate.Options{}, nil)
	if err != nil {
		return err
	}
	err = l.Update(ctx, func(tx *ledger.Tx) error {
		result.RevokedAuthorizationCount = s.Authorizations.Revoke(tx, egress.AfterRestore, func(authorization.Authorization) bool { return true })
		return nil
	})
	for _, kind := range []item.QueueKind{item.ErrorQueue, item.OutboundQueue, item.ReviewQueue} {
		_, transitionErr := s.Queue.TransitionQueueItems(ctx, kind, mayHaveBeenSent, func(tx *ledger.Tx, it *item.Item) (chain.Record, error) {
			return result.markUnknown(tx, it, note), nil
		})
		err = errors.Join(err, transitionErr)
	}
	result.PublicKey, result.RecordCount = l.Signer.PublicKey(), l.Size()
	return err
}

func mayHaveBeenSent(it *item.Item) bool {
	return it.Channel != item.ChannelApproval && slices.Contains(it.Results, item.ResultPending)
}

// markUnknown marks the item as requiring operator action. One reviewer can resend unknown mail, so mail with a quorum
// remains held, with the rule "restored" added.
func (result *RestoreResult) markUnknown(tx *ledger.Tx, it *item.Item, note string) chain.Record {
	t := chain.MessageUnknown
	if it.State == item.Held && !it.HeldForPause && len(it.Quorums) > 0 {
		t, it.Votes, it.Rules = chain.MessageHeld, nil, append(it.Rules, string(egress.AfterRestore))
		result.HeldCount++
	} else {
		for _, i := range it.ListPendingIndexes() {
			it.Results[i] = item.ResultUnknown
		}
		it.State, it.HeldForPause, it.Retry = item.Unknown, false, item.RetryState{}
		result.UnknownCount++
	}
	r := queue.NewItemRecord(it, t)
	r.Cause = string(egress.AfterRestore)
	r.DetailSHA256 = ledger.PutJSON(tx, it.ID, egress.DecisionDetail{Note: note})
	return r
}
