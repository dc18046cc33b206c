package item_test

import (
	"slices"
	"testing"

	"github.com/outseal/outseal/egress/item"
)

func TestPausedItemIsReleasedOnlyByResume(t *testing.T) {
	it := item.Item{State: item.Queued, Rules: []string{"commitment"}}
	if err := it.HoldForPause(); err != nil || !slices.Contains(it.Rules, item.PausedRule) {
		t.Fatalf("HoldForPause: error %v, rules %v", err, it.Rules)
	}
	if it.Approve(newVote("a", 0)) == nil {
		t.Error("Approve accepted a paused item")
	}
	it.RequeueAfterPause()
	if it.State != item.Queued || it.HeldForPause || !slices.Equal(it.Rules, []string{"commitment"}) {
		t.Errorf("item after RequeueAfterPause: %+v", it)
	}
}
