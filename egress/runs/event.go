package runs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy/detect"
)

// Kind is the type of an event.
type Kind string

// Event kinds that an agent can report.
const (
	KindIntent  Kind = "intent"
	KindDecline Kind = "decline"
	KindRetry   Kind = "retry"
	// KindEffect is a side effect that Outseal cannot observe, such as a file write.
	KindEffect Kind = "effect"
	KindCost   Kind = "cost"
	// KindContext identifies the requester and the prompt versions.
	KindContext Kind = "context"
	KindSummary Kind = "summary"
)

var eventKinds = []Kind{KindIntent, KindDecline, KindRetry, KindEffect, KindCost, KindContext, KindSummary}

// Event is an agent's report of its own activity. No rule reads it.
type Event struct {
	Kind Kind `json:"kind"`
	// Time uses the agent's clock.
	Time         time.Time `json:"time,omitzero"`
	Text         string    `json:"text,omitempty"`
	Reason       string    `json:"reason,omitempty"`
	Alternatives []string  `json:"alternatives,omitempty"`

	// To, MessageID, ToolCallID and Target identify the mail or other effect that the event refers to.
	To         []string `json:"to,omitempty"`
	MessageID  string   `json:"message_id,omitempty"`
	ToolCallID string   `json:"tool_call_id,omitempty"`
	Target     string   `json:"target,omitempty"`
	// IntentID is the id of the earlier event that this event refers to.
	IntentID uuid.UUID `json:"intent,omitzero"`

	Attempt        int               `json:"attempt,omitempty"`
	Cost           *Money            `json:"cost,omitempty"`
	OnBehalfOf     string            `json:"on_behalf_of,omitempty"`
	PromptVersions map[string]string `json:"prompt_versions,omitempty"`
}

// Money is an amount in a currency.
type Money struct {
	Amount   float64 `json:"amount"`
	Currency string  `json:"currency"`
}

// AgentEvent is an Event with its ledger metadata.
type AgentEvent struct {
	ID uuid.UUID `json:"id"`
	// ReceivedAt uses Outseal's clock.
	ReceivedAt time.Time    `json:"received"`
	Source     chain.Source `json:"source"`
	Agent      string       `json:"agent"`
	Run        string       `json:"run,omitempty"`
	Event
}

// agentEventTable maps each event's id to the digest of its document.
var agentEventTable = ledger.NewTable[chain.Digest]("statement")

// AgentEventIndex identifies an index of an agent's events.
type AgentEventIndex string

// AgentEventIndex values. Events are indexed by address under history.DeriveMentionKey.
const (
	IndexByRun      AgentEventIndex = "statement-run"
	IndexByMessage  AgentEventIndex = "statement-message"
	IndexByToolCall AgentEventIndex = "statement-tool-call"
)

// DeriveKey returns the index key for agent and key.
func (i AgentEventIndex) DeriveKey(r *ledger.Reader, agent, key string) ledger.IndexKey {
	return r.ComputeIndexKey(string(i), agent, key)
}

func (e Event) sanitize(detector *detect.Detector) (Event, error) {
	e.Kind = Kind(strings.ToLower(strings.TrimSpace(string(e.Kind))))
	if !slices.Contains(eventKinds, e.Kind) {
		return e, fmt.Errorf("kind %.40q is not one of %v", e.Kind, eventKinds)
	}
	if year := e.Time.UTC().Year(); year < 0 || year > 9999 {
		return e, errors.New("time is not within the years 0 to 9999")
	}
	if e.Kind == KindCost && e.Cost == nil {
		return e, errors.New(`a cost event needs "cost": {"amount": 0.02, "currency": "USD"}`)
	} else if e.Cost != nil {
		e.Cost = &Money{e.Cost.Amount, detector.Mask(e.Cost.Currency)}
	}
	to, err := mime.ParseAddressList(strings.Join(e.To, ", "))
	if len(e.To) > 0 && err != nil {
		return e, fmt.Errorf("to: %w", err)
	}
	e.To, e.MessageID = nil, egress.TrimMessageID(e.MessageID)
	for _, a := range to {
		e.To = append(e.To, detector.Mask(string(a)))
	}
	for _, text := range []*string{&e.Text, &e.Reason, &e.MessageID, &e.ToolCallID, &e.Target, &e.OnBehalfOf} {
		*text = detector.Mask(*text)
	}
	e.Alternatives, e.PromptVersions = maskAll(detector, e.Alternatives), maskMap(detector, e.PromptVersions)
	return e, nil
}

// RecordAgentEvent records e and waits for the sync.
func RecordAgentEvent(ctx context.Context, l *ledger.Ledger, detector *detect.Detector, caller egress.Caller, actor string, e Event) (s AgentEvent, err error) {
	if e, err = e.sanitize(detector); err != nil {
		return s, fmt.Errorf("%w: %w", egress.ErrInvalid, err)
	}
	if err := l.CheckWritable(); err != nil {
		return s, err
	}
	s = AgentEvent{ID: ledger.NewID(), Source: chain.SourceReported, Agent: caller.Agent, Run: caller.RunID, Event: e}
	err = l.Update(ctx, func(tx *ledger.Tx) error {
		s.ReceivedAt = tx.Now()
		digest := ledger.PutJSON(tx, s.ID, s)
		agentEventTable.Put(tx, s.ID[:], digest)
		for topic, key := range map[AgentEventIndex]string{IndexByRun: s.Run, IndexByMessage: e.MessageID, IndexByToolCall: e.ToolCallID} {
			if key != "" {
				tx.AddIndexEntry(topic.DeriveKey(&tx.Reader, s.Agent, key), s.ID)
			}
		}
		indexAddresses(tx, s.ID, slices.Concat(e.To, e.Alternatives, []string{e.Text, e.Reason, e.Target, e.OnBehalfOf})...)
		tx.Append(chain.Record{
			ID: s.ID, Type: chain.AgentReported, Actor: actor, Source: chain.SourceReported, ReportedTime: e.Time.UTC(),
			Agent: s.Agent, Run: s.Run, Cause: string(e.Kind), DetailSHA256: digest,
			ToolCallID: sanitizeForRecord(e.ToolCallID), OnBehalfOf: sanitizeForRecord(e.OnBehalfOf),
		})
		return nil
	})
	return s, err
}

// sanitizeForRecord returns text if it is a short name without an address, or "", since a record cannot be erased.
func sanitizeForRecord(text string) string {
	if len(text) > 128 || strings.ContainsAny(text, "@ ") {
		return ""
	}
	return text
}

// LoadAgentEvent returns event id, or false if it does not exist or its content is erased.
func LoadAgentEvent(r *ledger.Reader, id uuid.UUID) (AgentEvent, bool) {
	digest, found := agentEventTable.Get(r, id[:])
	if !found {
		return AgentEvent{}, false
	}
	s, err := ledger.ReadJSON[AgentEvent](r, id, digest)
	return s, err == nil
}

// HasAnyRecipient reports whether e.To contains any of recipients.
func (e *AgentEvent) HasAnyRecipient(recipients []mime.Address) bool {
	return slices.ContainsFunc(e.To, func(text string) bool {
		key := mime.Address(text).Key()
		return slices.ContainsFunc(recipients, func(a mime.Address) bool { return a.Key() == key })
	})
}
