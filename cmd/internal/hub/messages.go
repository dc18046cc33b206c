package hub

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger/chain"
)

// messageIndex queries the message metadata that package ingest stores.
type messageIndex struct{ store *store.Store }

// messageRow is the hub's indexed metadata of a message.
type messageRow struct {
	ID            uuid.UUID
	LedgerID      int64
	Label, Origin string
	// MayBeOnline is also set for a sidecar that may be about to reconnect.
	IsOnline, MayBeOnline, IsRetired bool
	State                            item.State
	Rules                            []string
	IsErased                         bool
	Seqs                             []uint64
	FirstRecord                      []byte
}

func (m messageRow) getTarget() rpc.Target {
	return rpc.Target{ID: m.LedgerID, Label: m.Label, Origin: m.Origin}
}

// SQL fragments over the messages table, aliased as m.
const (
	rulesSQL = `(m.rules || CASE WHEN m.parked AND m.state = 'held' THEN '{` + item.PausedRule + `}'::text[] END)`
	// inActiveLedgerSQL excludes the messages of retired ledgers, which cannot be decided.
	inActiveLedgerSQL = `m.ledger NOT IN (SELECT id FROM ledgers WHERE state = 'retired')`
)

// addMessageConditions adds a condition for each non-empty argument.
func addMessageConditions(f *store.Filter, states []item.State, agent, rule string) {
	if len(states) == 1 {
		f.AddCondition(`m.state = ?`, states[0])
	} else if len(states) > 1 {
		f.AddCondition(`m.state = ANY (?)`, states)
	}
	if agent != "" {
		f.AddCondition(`m.agent = ?`, store.SanitizeText(agent, store.MaxNameBytes))
	}
	if rule != "" {
		f.AddCondition(`? = ANY `+rulesSQL, store.SanitizeText(rule, store.MaxNameBytes))
	}
}

// findMessages returns a page of messages in order of arrival. A limit of 0 is unlimited.
func (i messageIndex) findMessages(ctx context.Context, f store.Filter, newest bool, offset, limit int) ([]messageRow, error) {
	order := " ORDER BY m.id"
	if newest {
		order += " DESC"
	}
	return store.QueryStructs[messageRow](ctx, i.store.DB, fmt.Sprintf(`
		SELECT m.id, m.ledger, l.label, l.origin, %s, %[1]s OR l.state = 'live' AND l.seen > now() - interval '1 minute',
			l.state = 'retired', m.state, %s, m.erased, m.seqs,
			(SELECT line FROM records WHERE ledger = m.ledger AND seq = m.seqs[1])
		FROM (SELECT * FROM messages m WHERE %s %s OFFSET %d LIMIT nullif(%d, 0)) m JOIN ledgers l ON l.id = m.ledger %[4]s`,
		store.IsOnlineSQL, rulesSQL, f.BuildWhereClause(), order, max(0, offset), max(0, limit)), f.Args...)
}

// findByIDPrefix returns the unique message whose ID starts with prefix.
func (i messageIndex) findByIDPrefix(ctx context.Context, prefix string) (messageRow, error) {
	digits := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(prefix)), "-", "")
	padID := func(digit string) (id uuid.UUID, ok bool) {
		if digits == "" || len(digits) > 32 {
			return id, false
		}
		_, err := hex.Decode(id[:], []byte(digits+strings.Repeat(digit, 32-len(digits))))
		return id, err == nil
	}
	var found []messageRow
	if first, ok := padID("0"); ok {
		last, _ := padID("f")
		var f store.Filter
		var err error
		f.AddCondition(`m.id BETWEEN ? AND ?`, first, last)
		if found, err = i.findMessages(ctx, f, false, 0, 2); err != nil {
			return messageRow{}, err
		}
	}
	switch len(found) {
	case 0:
		return messageRow{}, fmt.Errorf("%w: %.80q", egress.ErrNotFound, prefix)
	case 1:
		return found[0], nil
	}
	return messageRow{}, fmt.Errorf("%w: %q could be %s or %s; give more of the id", egress.ErrInvalid, prefix, found[0].ID, found[1].ID)
}

// describeUnavailability returns the reason why the message's sidecar cannot be queried.
func (m messageRow) describeUnavailability() string {
	if m.IsRetired {
		return fmt.Sprintf("its sidecar is retired (%s)", m.Label)
	}
	return rpc.NewNoResponseError(m.Label).Error()
}

// summarizeMessages queries online sidecars for senders, recipients and subjects. Other messages are summarized from their
// first record.
func (s *Service) summarizeMessages(ctx context.Context, messages []messageRow) ([]view.Summary, error) {
	var list []view.Summary
	var targets []rpc.Target
	ids, indexByID := map[int64][]uuid.UUID{}, map[uuid.UUID]int{}
	for i, m := range messages {
		first, err := chain.ParseRecord(m.FirstRecord)
		if err != nil {
			return nil, err
		}
		summary := view.RecordedMessage{Records: []chain.Record{first}}.BuildSummary()
		summary.State, summary.Rules, summary.Revision, summary.Sidecar, summary.UnavailableReason = m.State, m.Rules, len(m.Seqs), m.Label, m.describeUnavailability()
		list, indexByID[m.ID] = append(list, summary), i
		if !m.IsOnline {
			continue
		}
		ids[m.LedgerID] = append(ids[m.LedgerID], m.ID)
		if len(ids[m.LedgerID]) == 1 {
			targets = append(targets, m.getTarget())
		}
	}
	replies, err := s.RPC.QuerySidecars(ctx, admin.ListMessages, targets, rpc.ListTimeout, func(l rpc.Target) admin.Query { return admin.Query{IDs: ids[l.ID]} })
	for _, r := range replies {
		for _, summary := range r.Result {
			// Accept a summary only from the sidecar that owns the message.
			if i, found := indexByID[summary.ID]; found && messages[i].LedgerID == r.ID && summary.Binding == list[i].Binding {
				list[i] = summary
				list[i].Sidecar = r.Label
			}
		}
	}
	return list, err
}

func (s *Service) listMessages(ctx context.Context, q admin.Query) (list []view.Summary, err error) {
	var f store.Filter
	addMessageConditions(&f, q.States, q.Agent, q.Rule)
	if len(q.IDs) > 0 {
		f.AddCondition(`m.id = ANY (?)`, q.IDs)
	}
	if len(q.States) > 0 && !slices.ContainsFunc(q.States, func(state item.State) bool { return state.QueueKind() == item.NoQueue }) {
		f.AddCondition(inActiveLedgerSQL)
	}
	messages, err := s.index.findMessages(ctx, f, q.NewestFirst, 0, q.Limit)
	if len(q.IDs) > 0 {
		slices.SortFunc(messages, func(a, b messageRow) int { return slices.Index(q.IDs, a.ID) - slices.Index(q.IDs, b.ID) })
	}
	for batch := range slices.Chunk(messages, 1000) {
		summaries, err := s.summarizeMessages(ctx, batch)
		if err != nil {
			return nil, err
		}
		list = append(list, summaries...)
	}
	return list, err
}

// findByIDOrMessageID returns at least one message, the oldest first.
func (i messageIndex) findByIDOrMessageID(ctx context.Context, id string) ([]messageRow, error) {
	m, prefixErr := i.findByIDPrefix(ctx, id)
	if !errors.Is(prefixErr, egress.ErrNotFound) {
		return []messageRow{m}, prefixErr
	}
	if name, value, isHeader := strings.Cut(strings.TrimSpace(id), ":"); isHeader && strings.EqualFold(name, "Message-ID") {
		id = value
	}
	var f store.Filter
	f.AddCondition(`m.id IN (SELECT message FROM terms WHERE term = ?)`, i.store.IndexSecret.HashMessageID(id))
	messages, err := i.findMessages(ctx, f, false, 0, maxSearchCandidates)
	if err == nil && len(messages) == 0 {
		err = prefixErr
	}
	return messages, err
}
