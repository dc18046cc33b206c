package item_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/policy"
)

// For any sequence of actions, sending requires every quorum and no denial, and excludes each delivered recipient.
func TestStateMachineInvariants(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	groupsByVoter := map[string][]string{"a": {"finance"}, "b": {"finance", "legal"}, "c": {"legal"}, "d": nil}
	quorumGenerator := rapid.Custom(func(t *rapid.T) policy.Quorum {
		return policy.Quorum{Approvals: rapid.IntRange(1, 2).Draw(t, "approvals"), Group: rapid.SampledFrom([]string{"", "finance", "legal"}).Draw(t, "group")}
	})
	resultGenerator := rapid.SampledFrom(results{item.ResultDelivered, item.ResultBounced, item.ResultPending, item.ResultUnknown})
	retransmissionCount := 0
	rapid.Check(t, func(t *rapid.T) {
		quorums := rapid.SliceOfN(quorumGenerator, 1, 2).Draw(t, "quorums")
		it := item.Item{Received: startTime, Results: slices.Repeat(results{item.ResultPending}, 3)}
		it.Hold(policy.Review{Quorums: slices.Clone(quorums)})
		now, voters, delivered, isCanceled := startTime, map[string]bool{}, map[int]bool{}, false

		approve := func() {
			by := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "voter")
			if it.Approve(item.Vote{By: by, Groups: groupsByVoter[by], Time: now}) == nil {
				voters[by] = true
			}
		}
		send := func() {
			if it.BeginSending(chain.Sum(nil)) != nil {
				return
			}
			for _, q := range quorums {
				for by := range voters {
					if q.Group == "" || slices.Contains(groupsByVoter[by], q.Group) {
						q.Approvals--
					}
				}
				if q.Approvals > 0 || isCanceled {
					t.Fatalf("sending with voters %v, remaining quorum %+v, isCanceled %t", voters, q, isCanceled)
				}
			}
			if len(delivered) > 0 {
				retransmissionCount++
			}
			if slices.ContainsFunc(it.ListPendingIndexes(), func(i int) bool { return delivered[i] }) {
				t.Fatalf("sending to indexes %v after delivery to %v", it.ListPendingIndexes(), delivered)
			}
		}
		complete := func() {
			indexes := it.ListPendingIndexes()
			attempt := rapid.SliceOfN(resultGenerator, len(indexes), len(indexes)).Draw(t, "results")
			if it.ApplyResults(attempt, now) == nil {
				for n, i := range indexes {
					if attempt[n] == item.ResultDelivered {
						delivered[i] = true
					}
				}
			}
		}
		cancel := func() {
			isCanceled = rapid.SampledFrom([]func() error{it.Deny, it.Expire, it.Withdraw}).Draw(t, "cancel")() == nil || isCanceled
		}
		resume := func() {
			if it.State == item.Held && it.HeldForPause {
				it.RequeueAfterPause()
			}
		}
		applyOther := func() {
			_ = rapid.SampledFrom([]func() error{it.Close, it.DeferAttempt, it.MarkStalled, it.HoldForPause, it.MarkExecuted}).Draw(t, "other")()
		}
		resend := func() { _ = it.Resend(now) }
		// Repeated entries weight the distribution toward sequences that reach delivery.
		actions := []func(){approve, send, complete, resend, applyOther, approve, send, complete, resume, applyOther, approve, cancel, resume}
		for range 60 {
			now = now.Add(time.Hour)
			actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")]()
		}
	})
	if retransmissionCount == 0 {
		t.Error("no generated sequence sent a partially delivered item")
	}
}
