package item

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/outseal/outseal/policy"
)

// ErrAlreadyVoted means that this reviewer's approval is already counted.
var ErrAlreadyVoted = errors.New("you have already approved the message; another approver is required")

// Vote is one reviewer's approval.
type Vote struct {
	By     string    `json:"by"`
	Groups []string  `json:"groups,omitempty"`
	Time   time.Time `json:"time"`
	// Choice is the 1-based index of the answer to a question.
	Choice int `json:"choice,omitempty"`
}

// Hold sets a new item to Held, pending review.
func (it *Item) Hold(review policy.Review) {
	it.State, it.WasHeld, it.Quorums = Held, true, review.Quorums
	if review.ExpiresAfter > 0 {
		it.Expires = it.Received.Add(review.ExpiresAfter)
	}
}

// Release queues an item that needs no further review.
func (it *Item) Release(now time.Time) {
	it.State, it.ReleasedAt, it.Retry, it.Expires = Queued, now, RetryState{}, time.Time{}
	if it.Channel == ChannelApproval {
		it.State = Approved
	}
}

// IsHoldExpired reports whether the item is held past its expiry time.
func (it *Item) IsHoldExpired(now time.Time) bool {
	return it.State == Held && !it.Expires.IsZero() && !now.Before(it.Expires)
}

// Approve counts a vote, and releases the item once every quorum is met.
func (it *Item) Approve(vote Vote) error {
	if err := it.requireState("approved", Held); err != nil {
		return err
	}
	switch {
	case it.IsHoldExpired(vote.Time):
		return &StateError{Expired, "approved"}
	case it.HeldForPause:
		return errors.New("the message is held only for a pause; it is sent when sending is resumed")
	case slices.ContainsFunc(it.Votes, func(v Vote) bool { return v.By == vote.By }):
		return ErrAlreadyVoted
	case it.OptionCount == 0 && vote.Choice != 0:
		return errors.New("a choice was given, but the item has no options")
	case it.OptionCount > 0 && (vote.Choice < 1 || vote.Choice > it.OptionCount):
		return fmt.Errorf("the item is a question; choose an option from 1 to %d", it.OptionCount)
	case len(it.Votes) > 0 && it.Votes[0].Choice != vote.Choice:
		return fmt.Errorf("%s chose option %d; choose the same, or deny", it.Votes[0].By, it.Votes[0].Choice)
	}
	open := it.ListUnmetQuorums()
	if len(open) > 0 && !slices.ContainsFunc(open, func(q policy.Quorum) bool { return it.countsTowardQuorum(vote, q) }) {
		return fmt.Errorf("rule %s needs an approver in group %q", open[0].Rule, open[0].Group)
	}
	it.Votes = append(it.Votes, vote)
	if len(it.ListUnmetQuorums()) == 0 {
		it.Release(vote.Time)
	}
	return nil
}

// ListUnmetQuorums returns the quorums not yet met, each with the approvals it still needs.
func (it *Item) ListUnmetQuorums() []policy.Quorum {
	var open []policy.Quorum
	for _, q := range it.Quorums {
		for _, vote := range it.Votes {
			if it.countsTowardQuorum(vote, q) {
				q.Approvals--
			}
		}
		if q.Approvals > 0 {
			open = append(open, q)
		}
	}
	return open
}

func (it *Item) countsTowardQuorum(vote Vote, q policy.Quorum) bool {
	escalated := q.EscalateTo != "" && vote.Time.Sub(it.Received) >= q.EscalateAfter
	return q.Group == "" || slices.Contains(vote.Groups, q.Group) || escalated && slices.Contains(vote.Groups, q.EscalateTo)
}

// Deny ends a hold. One reviewer's denial is sufficient.
func (it *Item) Deny() error { return it.changeState(Denied, Held) }

// MarkExecuted records that the agent has executed an approved action.
func (it *Item) MarkExecuted() error {
	if err := it.requireState("carried out", Approved); err != nil {
		return err
	}
	it.State = Executed
	return nil
}

// Expire ends a hold that reached its expiry time without a decision.
func (it *Item) Expire() error { return it.changeState(Expired, Held) }

// Resend requeues the message for the recipients whose result is failed or unknown.
func (it *Item) Resend(now time.Time) error {
	if err := it.requireState("resent", Failed, Unknown, Stalled); err != nil {
		return err
	}
	it.replaceResults(ResultBounced, ResultPending)
	it.replaceResults(ResultUnknown, ResultPending)
	it.Release(now)
	return nil
}

// Close accepts the results of a failed, unknown or stalled message. An unknown message is still delivered to its deferred
// recipients.
func (it *Item) Close() error {
	if err := it.requireState("closed", Failed, Unknown, Stalled); err != nil {
		return err
	}
	if it.State == Unknown && slices.Contains(it.Results, ResultPending) {
		it.State = Queued
	} else {
		it.State = Closed
	}
	it.replaceResults(ResultUnknown, ResultClosed)
	return nil
}

// LongDowntimeRule is listed among the rules of an item that HoldAfterDowntime held.
const LongDowntimeRule = "long-downtime"

// HoldAfterDowntime requires a new review of an item that would be sent without one, and reports whether it changed it.
func (it *Item) HoldAfterDowntime() bool {
	if it.State == Held && it.HeldForPause {
		it.RequeueAfterPause()
	}
	if it.State != Queued && it.State != Stalled {
		return false
	}
	it.State, it.WasHeld, it.Votes, it.Retry = Held, true, nil, RetryState{}
	if !slices.Contains(it.Rules, LongDowntimeRule) {
		it.Rules = append(it.Rules, LongDowntimeRule)
	}
	return true
}
