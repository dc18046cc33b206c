// Package notify sends webhook, Slack and mail notifications of records. Each destination follows the ledger from a stored
// cursor, so delivery is ordered and at least once, and an unavailable destination delays no other. Notifications contain no
// text from mail.
package notify

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

const (
	approvalRequestedEvent = "approval.requested"
	alertPrefix            = "alert."
)

var approvalEventNames = map[chain.Type]string{
	chain.MessageHeld:        approvalRequestedEvent,
	chain.ApprovalRequested:  approvalRequestedEvent,
	chain.MessageVote:        "approval.voted",
	chain.MessageApproved:    "approval.approved",
	chain.MessageDenied:      "approval.denied",
	chain.MessageExpired:     "approval.expired",
	chain.ApprovalCarriedOut: "approval.carried_out",
}

func listEventNames(t chain.Type) (names []string) {
	lower := strings.ToLower(string(t))
	if suffix, ok := strings.CutPrefix(lower, "message_"); ok {
		names = append(names, "message."+suffix)
	}
	if name, ok := approvalEventNames[t]; ok {
		names = append(names, name)
	}
	if slices.Contains(event.AlertRecordTypes, t) {
		names = append(names, alertPrefix+lower)
	}
	return names
}

// Subscription maps each record type to its subscribed event names.
type Subscription map[chain.Type][]string

// ParseSubscription parses patterns such as "message.sent" or "alert.*".
func ParseSubscription(patterns ...string) (Subscription, error) {
	s := Subscription{}
	for _, pattern := range patterns {
		matched := false
		for _, t := range chain.Types {
			for _, name := range listEventNames(t) {
				if ok, _ := path.Match(strings.ToLower(strings.TrimSpace(pattern)), name); ok {
					matched = true
					if !slices.Contains(s[t], name) {
						s[t] = append(s[t], name)
					}
				}
			}
		}
		if !matched {
			return nil, fmt.Errorf("%q matches no event; try approval.*, message.* or alert.*", pattern)
		}
	}
	return s, nil
}

type ledgerEvent struct {
	name   string
	record chain.Record
}

// sendWithRetry retries send, unless onlyNoticeDown is set. If a failed NOTICE_DOWN alert raised another, a destination that
// refuses every first attempt, as greylisting does, would receive alerts in a loop.
func sendWithRetry(ctx context.Context, consumer *Consumer, onlyNoticeDown bool, send func() error) error {
	if !onlyNoticeDown {
		return consumer.RetryWithBackoff(ctx, send)
	}
	if send() != nil {
		return ctx.Err()
	}
	return nil
}

func (s Subscription) parseEvents(line []byte) ([]ledgerEvent, error) {
	names := s[chain.Type(chain.ExtractField(line, "type"))]
	if len(names) == 0 {
		return nil, nil
	}
	record, err := chain.ParseRecord(line)
	var events []ledgerEvent
	for _, name := range names {
		// A pause requests no approval, and an approval request is not a message.
		if name == approvalRequestedEvent && record.Cause == string(egress.SendingPaused) ||
			strings.HasPrefix(name, "message.") && record.Channel == item.ChannelApproval {
			continue
		}
		events = append(events, ledgerEvent{name, record})
	}
	return events, err
}
