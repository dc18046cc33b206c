package gate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/backoff"
)

// Errors for a retry of API mail whose original has no final outcome yet.
var (
	ErrInFlight = errors.New("the first request for this message is still in flight; retry later")
	ErrStalled  = errors.New("the message is stalled, because the provider did not accept the credential")
)

const inFlightTimeout = 30 * time.Second

var pollBackoff = backoff.Policy{Min: 5 * time.Millisecond, Max: 250 * time.Millisecond}

// isInFlight reports whether the outcome of API mail depends on a running attempt. Outseal does not retry a failed inline
// attempt, so its mail is not yet certain to be sent.
func isInFlight(it *item.Item) bool {
	isInline := it.State == item.Queued && !it.WasHeld && it.AttemptCount == 0
	return it.Channel != item.ChannelSMTP && (isInline || it.State == item.Sending)
}

// checkDeliveryConfirmed returns a refusal unless every recipient of the item is delivered or still pending.
func checkDeliveryConfirmed(it *item.Item) (refusal egress.Refusal, refused bool) {
	isActive := it.State == item.Sent || it.State == item.Held || it.State == item.Stalled || it.State.QueueKind() == item.OutboundQueue
	var outcome string
	switch {
	case slices.Contains(it.Results, item.ResultUnknown) || slices.Contains(it.Results, item.ResultClosed):
		outcome = "may or may not have been sent"
	case !slices.Contains(it.Results, item.ResultBounced) && isActive:
		return egress.Refusal{}, false
	case it.IsLive():
		outcome = "did not reach all of its recipients"
	default:
		outcome = "was not sent"
	}
	return egress.Refusal{Cause: egress.DuplicateOfUnconfirmed, Text: fmt.Sprintf("this is a copy of %s, which %s (state %s); the copy was not sent", it.ID, outcome, it.State)}, true
}

// newReplay returns a Delivery that sends unknown API mail again, or nil unless
// the provider deduplicates this request against the one that was sent.
func (ad *admission) newReplay(tx *ledger.Tx, first *item.Item) *queue.Delivery {
	retry, age := ad.envelope.Request, tx.Now().Sub(first.Received)
	// A clock rollback reduces age, and a long downtime reduces monotonicAge.
	monotonicAge := tx.MonotonicNow().Sub(time.Unix(first.MonotonicReceived, 0))
	// WireSHA256 is zero for mail that a restore set to Unknown before approval.
	if retry == nil || age < 0 || max(age, monotonicAge) >= retry.DeduplicationWindow || first.State != item.Unknown || first.WireSHA256 != ad.receivedDigest ||
		slices.ContainsFunc(first.Results, func(r item.Result) bool { return r != item.ResultUnknown }) || ad.gate.queue.IsPaused(first.Agent) {
		return nil
	}
	envelope, err := queue.LoadEnvelope(&tx.Reader, first)
	// A provider scopes idempotency keys to an account.
	if sent := envelope.Request; err != nil || sent == nil || sent.FormatRequestLine() != retry.FormatRequestLine() ||
		sent.GetIdempotencyKey() != retry.GetIdempotencyKey() || !bytes.Equal(sent.CredentialKey, retry.CredentialKey) {
		return nil
	}
	return ad.gate.queue.NewReplay(first, envelope)
}

// waitForAttempt returns the item once the attempt that follows the state in before has ended, or ErrInFlight when ctx is
// done.
func (g *Gate) waitForAttempt(ctx context.Context, before *item.Item) (it item.Item, err error) {
	for range pollBackoff.Attempts(ctx) {
		it, err = g.queue.ReadItem(before.ID)
		if err != nil || it.State.QueueKind() != item.OutboundQueue || it.AttemptCount != before.AttemptCount {
			return it, err
		}
	}
	return it, ErrInFlight
}

// RequeueOriginal requeues the original of duplicate if it is stalled, and returns the receipt for the outcome of the next
// attempt.
func (g *Gate) RequeueOriginal(ctx context.Context, duplicate Receipt) (Receipt, error) {
	failed := Receipt{ID: duplicate.ID}
	if err := g.queue.RequeueStalledByID(ctx, duplicate.ID); err != nil {
		return failed, err
	}
	if duplicate.stalledOriginal == nil {
		return duplicate, nil
	}
	ctx, cancel := context.WithTimeout(ctx, inFlightTimeout)
	defer cancel()
	it, err := g.waitForAttempt(ctx, duplicate.stalledOriginal)
	if err != nil {
		return failed, err
	}
	if it.State == item.Stalled {
		return failed, ErrStalled
	}
	if refusal, refused := checkDeliveryConfirmed(&it); refused {
		return Receipt{ID: it.ID, State: item.Refused, Refusal: refusal}, nil
	}
	duplicate.ProviderID = it.ProviderID
	return duplicate, nil
}
