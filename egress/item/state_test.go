package item_test

import (
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

var startTime = time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC)

func TestStateTransitions(t *testing.T) {
	type states = []item.State
	applyResult := func(result item.Result) func(*item.Item) error {
		return func(it *item.Item) error { return it.ApplyResults([]item.Result{result}, startTime) }
	}
	outbound, unsuccessful := states{item.Queued, item.Sending}, states{item.Failed, item.Unknown, item.Stalled}
	for name, c := range map[string]struct {
		apply    func(*item.Item) error
		from     states
		expected item.State
	}{
		"approve":  {func(it *item.Item) error { return it.Approve(item.Vote{By: "a", Time: startTime}) }, states{item.Held}, item.Queued},
		"deny":     {(*item.Item).Deny, states{item.Held}, item.Denied},
		"expire":   {(*item.Item).Expire, states{item.Held}, item.Expired},
		"withdraw": {(*item.Item).Withdraw, states{item.Held, item.Queued, item.Stalled}, item.Withdrawn},
		"pause":    {(*item.Item).HoldForPause, states{item.Queued}, item.Held},
		"send":     {func(it *item.Item) error { return it.BeginSending(chain.Sum(nil)) }, states{item.Queued}, item.Sending},
		"deliver":  {applyResult(item.ResultDelivered), outbound, item.Sent},
		"bounce":   {applyResult(item.ResultBounced), outbound, item.Failed},
		"timeout":  {applyResult(item.ResultUnknown), outbound, item.Unknown},
		"retry":    {applyResult(item.ResultPending), outbound, item.Queued},
		"defer":    {(*item.Item).DeferAttempt, outbound, item.Queued},
		"stall":    {(*item.Item).MarkStalled, outbound, item.Stalled},
		"resend":   {func(it *item.Item) error { return it.Resend(startTime) }, unsuccessful, item.Queued},
		"close":    {(*item.Item).Close, unsuccessful, item.Closed},
		"execute":  {(*item.Item).MarkExecuted, states{item.Approved}, item.Executed},
	} {
		for _, state := range item.States {
			newItem := func() item.Item {
				if state == item.Unknown {
					return item.Item{State: state, Results: []item.Result{item.ResultUnknown}}
				}
				return item.Item{State: state, Results: []item.Result{item.ResultPending}}
			}
			it := newItem()
			err := c.apply(&it)
			if slices.Contains(c.from, state) {
				if err != nil || it.State != c.expected {
					t.Errorf("%s from %s: state %s, error %v; expected %s", name, state, it.State, err, c.expected)
				}
			} else if stateErr, ok := errors.AsType[*item.StateError](err); !ok || stateErr.State != state || !reflect.DeepEqual(it, newItem()) {
				t.Errorf("%s from %s: error %v, item %+v; expected a StateError and no change", name, state, err, it)
			}
		}
	}
}

func TestStateParsingAndQueueKind(t *testing.T) {
	expectedQueues := map[item.State]item.QueueKind{
		item.Held: item.ReviewQueue, item.Queued: item.OutboundQueue, item.Sending: item.OutboundQueue,
		item.Failed: item.ErrorQueue, item.Stalled: item.ErrorQueue, item.Unknown: item.ErrorQueue,
	}
	var parsed item.State
	for _, state := range item.States {
		if err := parsed.UnmarshalText([]byte(state)); err != nil || parsed != state || state.QueueKind() != expectedQueues[state] {
			t.Errorf("state %s: parsed %s, error %v, queue %q", state, parsed, err, state.QueueKind())
		}
	}
	if parsed.UnmarshalText([]byte(" HELD ")) != nil || parsed != item.Held || parsed.UnmarshalText([]byte("invalid")) == nil {
		t.Error("UnmarshalText must ignore case and white space, and reject an unknown state")
	}
}
