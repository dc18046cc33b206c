package provenance

import (
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/correlation"
	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/runs"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

const (
	// intentWindow is the maximum time between an intent about a recipient and the mail.
	intentWindow   = time.Hour
	maxAgentEvents = 200
)

// agentEventFinder finds the events that an agent reported about one message.
type agentEventFinder struct {
	reader     *ledger.Reader
	item       *item.Item
	recipients []mime.Address
}

func (f agentEventFinder) loadEvents(ids []uuid.UUID) (list []runs.AgentEvent) {
	for _, id := range ids {
		statement, kept := runs.LoadAgentEvent(f.reader, id)
		if kept && statement.Agent == f.item.Agent && (statement.Run == f.item.Run || statement.Run == "" || f.item.Run == "") {
			list = append(list, statement)
		}
	}
	return list
}

func (f agentEventFinder) findByIndex(topic runs.AgentEventIndex, key string) []runs.AgentEvent {
	if key == "" {
		return nil
	}
	return f.loadEvents(ledger.CollectFirst(f.reader.Lookup(topic.DeriveKey(f.reader, f.item.Agent, key), ledger.Ascending), maxAgentEvents))
}

func (f agentEventFinder) findByMessage() []runs.AgentEvent {
	return append(f.findByIndex(runs.IndexByMessage, f.item.RFCMessageID), f.findByIndex(runs.IndexByMessage, f.item.ID.String())...)
}

// findToolCallID returns the first tool call ID that the agent reported for the message.
func (f agentEventFinder) findToolCallID() string {
	for _, statement := range f.findByMessage() {
		if statement.ToolCallID != "" {
			return statement.ToolCallID
		}
	}
	return ""
}

func (f agentEventFinder) findAll(l *correlation.Correlation) []runs.AgentEvent {
	list := append(f.findByMessage(), f.findByIndex(runs.IndexByToolCall, l.ReportedToolCallID)...)
	if l.Cause != nil && l.Cause.ToolCall != nil && l.Method != correlation.MatchByTime {
		list = append(list, f.findByIndex(runs.IndexByToolCall, l.Cause.ToolCall.ID)...)
	}
	// The latest intent for a recipient is attributed to the message if it has no message ID.
	for _, to := range f.recipients[:min(len(f.recipients), maxAddresses)] {
		ids := calls.ListIDsBetween(f.reader, history.DeriveMentionKey(f.reader, to), f.item.Received.Add(-intentWindow), f.item.Received)
		for _, statement := range f.loadEvents(ledger.CollectFirst(ids, maxAgentEvents)) {
			if statement.Kind == runs.KindIntent && statement.HasAnyRecipient(f.recipients) && statement.ReceivedAt.Before(f.item.Received) {
				if statement.MessageID == "" {
					list = append(list, statement)
				}
				break
			}
		}
	}
	for _, statement := range f.findByIndex(runs.IndexByRun, f.item.Run) {
		if statement.MessageID == "" && len(statement.To) == 0 && statement.ToolCallID == "" {
			list = append(list, statement)
		}
	}
	unique := []runs.AgentEvent{}
	for _, statement := range list {
		if !slices.ContainsFunc(unique, func(other runs.AgentEvent) bool { return other.ID == statement.ID }) {
			unique = append(unique, statement)
		}
	}
	return unique
}
