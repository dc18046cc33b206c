package notify_test

import (
	"slices"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/notify"
	"github.com/outseal/outseal/ledger/chain"
)

func TestParseSubscriptionNormalizesAndValidatesPatterns(t *testing.T) {
	if s, err := notify.ParseSubscription(" Message.Held ", "message.held"); err != nil || len(s) != 1 || !slices.Equal(s[chain.MessageHeld], []string{"message.held"}) {
		t.Errorf("ParseSubscription = %v, %v", s, err)
	}
	for _, pattern := range []string{"", "message", "alert.message_sent", "["} {
		if _, err := notify.ParseSubscription("alert.*", pattern); err == nil {
			t.Errorf("ParseSubscription accepted %q", pattern)
		}
	}
}

func TestRecordsProduceDocumentedEvents(t *testing.T) {
	f := newNotifyFixture(t)
	f.startWebhook("message.*", "approval.*", "alert.*")
	for _, c := range []struct {
		record   chain.Record
		expected []string
	}{
		{chain.Record{Type: chain.MessageHeld, Cause: string(egress.SendingPaused)}, []string{"message.held"}},
		{chain.Record{Type: chain.UserSignedIn}, nil},
		{chain.Record{Type: chain.ApprovalRequested, Channel: item.ChannelApproval}, []string{"approval.requested"}},
		{chain.Record{Type: chain.MessageVote, Channel: item.ChannelApproval}, []string{"approval.voted"}},
		{chain.Record{Type: chain.MessageApproved, Channel: item.ChannelApproval}, []string{"approval.approved"}},
		{chain.Record{Type: chain.ApprovalCarriedOut, Channel: item.ChannelApproval}, []string{"approval.carried_out"}},
		{chain.Record{Type: chain.MessageDenied}, []string{"message.denied", "approval.denied"}},
		{chain.Record{Type: chain.MessageExpired}, []string{"message.expired", "approval.expired"}},
		{chain.Record{Type: chain.MessageFailed}, []string{"message.failed", "alert.message_failed"}},
		{chain.Record{Type: chain.AnchorDown}, []string{"alert.anchor_down"}},
	} {
		f.appendRecords(c.record)
		for _, eventType := range c.expected {
			f.receiveRequest(eventType)
		}
	}
}
