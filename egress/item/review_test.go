package item_test

import (
	"slices"
	"testing"
	"time"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/policy"
)

func newVote(by string, delay time.Duration, groups ...string) item.Vote {
	return item.Vote{By: by, Time: startTime.Add(delay), Groups: groups}
}

func TestApproveEnforcesQuorums(t *testing.T) {
	type quorums = []policy.Quorum
	type votes = []item.Vote
	finance := policy.Quorum{Approvals: 1, Group: "finance", EscalateTo: "directors", EscalateAfter: 4 * time.Hour}
	legal := policy.Quorum{Approvals: 1, Group: "legal"}
	for name, c := range map[string]struct {
		quorums            quorums
		accepted, rejected votes
		expected           item.State
	}{
		"two of two":        {quorums{{Approvals: 2}}, votes{newVote("a", 0), newVote("b", 0)}, nil, item.Queued},
		"duplicate voter":   {quorums{{Approvals: 2}}, votes{newVote("a", 0)}, votes{newVote("a", 1)}, item.Held},
		"other group":       {quorums{finance}, nil, votes{newVote("a", 0), newVote("b", 5*time.Hour, "legal")}, item.Held},
		"before escalation": {quorums{finance}, nil, votes{newVote("a", 4*time.Hour-1, "directors")}, item.Held},
		"at escalation":     {quorums{finance}, votes{newVote("a", 4*time.Hour, "directors")}, nil, item.Queued},
		"one of two rules":  {quorums{finance, legal}, votes{newVote("a", 0, "finance")}, votes{newVote("b", 0, "finance")}, item.Held},
		"both rules":        {quorums{finance, legal}, votes{newVote("a", 0, "legal"), newVote("b", 0, "finance")}, nil, item.Queued},
		"before expiry":     {quorums{{Approvals: 1}}, votes{newVote("a", 24*time.Hour-1)}, nil, item.Queued},
		"at expiry":         {quorums{{Approvals: 1}}, nil, votes{newVote("a", 24*time.Hour)}, item.Held},
	} {
		it := item.Item{Received: startTime}
		it.Hold(policy.Review{Quorums: c.quorums, ExpiresAfter: 24 * time.Hour})
		for i, vote := range slices.Concat(c.accepted, c.rejected) {
			if err := it.Approve(vote); (err == nil) != (i < len(c.accepted)) {
				t.Errorf("%s: vote %d returned %v", name, i, err)
			}
		}
		if it.State != c.expected || len(it.Votes) != len(c.accepted) {
			t.Errorf("%s: state %s with %d votes, expected %s with %d", name, it.State, len(it.Votes), c.expected, len(c.accepted))
		}
	}
}

func TestQuestionRequiresIdenticalValidChoices(t *testing.T) {
	it := item.Item{Channel: item.ChannelApproval, OptionCount: 2, Received: startTime}
	it.Hold(policy.Review{Quorums: []policy.Quorum{{Approvals: 2}}})
	for _, c := range []struct {
		by         string
		choice     int
		isAccepted bool
	}{{"a", 0, false}, {"a", 3, false}, {"a", 2, true}, {"b", 1, false}, {"b", 2, true}} {
		if err := it.Approve(item.Vote{By: c.by, Choice: c.choice, Time: startTime.AddDate(10, 0, 0)}); (err == nil) != c.isAccepted {
			t.Errorf("vote %+v returned %v", c, err)
		}
	}
	if it.State != item.Approved {
		t.Errorf("state %s, expected approved", it.State)
	}
}
