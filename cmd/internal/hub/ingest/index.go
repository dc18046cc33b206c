package ingest

import (
	"slices"
	"strconv"
	"strings"
	"time"
	"uuid"

	"github.com/jackc/pgx/v5"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

// messageUpdate accumulates one batch's changes to a message.
type messageUpdate struct {
	id                       uuid.UUID
	state, agent             string
	rules                    []string
	isHeldForPause, isErased bool
	seqs                     []uint64
	// recipientKeys are the index keys that erasure removes. recordKeys derive from records, which are permanent.
	recipientKeys, recordKeys []int64
}

// indexBatch queues the statements that update the review queue, search index and counters for records.
func (h *Handler) indexBatch(statements *pgx.Batch, from store.LedgerHead, b *fleet.Batch, records []chain.Record) {
	var messages []*messageUpdate
	byID, deltas, queueChanged := map[uuid.UUID]*messageUpdate{}, counterDeltas{}, false
	for i := range records {
		r := &records[i]
		// A forked or restored ledger replicates its earlier records again.
		if len(from.AncestorIDs) == 0 || r.Time.After(from.JoinedAt) {
			deltas.countRecord(r)
		}
		queueChanged = indexControlRecord(statements, from.ID, r) || queueChanged
		if r.Message == uuid.Nil() || !slices.Contains(item.States, item.State(r.State)) {
			continue
		}
		p := byID[r.Message]
		if p == nil {
			p = &messageUpdate{id: r.Message, agent: store.SanitizeText(r.Agent, store.MaxNameBytes)}
			byID[p.id], messages = p, append(messages, p)
		}
		p.applyRecord(h.Store.IndexSecret, r, b.IndexKeys[p.id])
		queueChanged = queueChanged || !slices.Contains([]chain.Type{chain.MessageQueued, chain.MessageSending, chain.MessageSent}, r.Type)
	}
	queueMessageUpserts(statements, from, messages)
	if r := b.Retention; r != nil {
		queueIndexErasure(statements, `ledger = $1 AND id < $2 AND id <> ALL ($3)`, from.ID, r.BeforeID, append([]uuid.UUID{}, r.RetainedIDs...))
	}
	deltas.queueUpsert(statements, from.ID)
	if queueChanged {
		statements.Queue(store.NotifySQL, store.QueueTopic)
	}
}

func (u *messageUpdate) applyRecord(key fleet.IndexSecret, r *chain.Record, recipients []int64) {
	u.seqs, u.state = append(u.seqs, r.Seq), r.State
	u.isHeldForPause = u.isHeldForPause || r.Type == chain.MessageHeld && r.Cause == string(egress.SendingPaused)
	u.isErased = u.isErased || r.IsErasureOf(u.id)
	digests := []chain.Digest{r.WireSHA256}
	if r.IsFirstOfMessage() {
		u.recipientKeys = recipients[:min(len(recipients), 2*egress.MaxRecipients)]
		u.rules = slices.DeleteFunc(slices.Clone(r.Rules), func(rule string) bool { return rule == item.PausedRule })
		digests = slices.Compact([]chain.Digest{r.PayloadSHA256, r.ReceivedSHA256})
		if r.RFCMessageID != "" {
			u.recordKeys = append(u.recordKeys, key.HashMessageID(r.RFCMessageID))
		}
	} else if r.WireSHA256 == r.PayloadSHA256 {
		return
	}
	for _, digest := range digests {
		if !digest.IsZero() {
			u.recordKeys = append(u.recordKeys, key.HashDigest(digest))
		}
	}
}

// upsertMessagesSQL does not change a message that another ledger owns, or its index keys. Ownership transfers only to a
// ledger forked or restored from the owner. The keys of a new message skip the conflict check. IS TRUE makes each IN a hash
// lookup, regardless of the planner's row estimate.
const upsertMessagesSQL = `
WITH own AS (
	INSERT INTO messages AS m
	SELECT id, $1, state, agent, string_to_array(rules, E'\n'), parked, false, seqs::bigint[], recipients::bigint[]
	FROM unnest($3::uuid[], $4::text[], $5::text[], $6::text[], $7::bool[], $8::text[], $9::text[]) AS b(id, state, agent, rules, parked, seqs, recipients)
	ON CONFLICT (id) DO UPDATE SET
		state = excluded.state,
		parked = excluded.parked OR m.parked AND m.ledger = $1,
		seqs = CASE WHEN m.ledger = $1 THEN m.seqs || excluded.seqs ELSE excluded.seqs END,
		recipients = CASE WHEN m.ledger = $1 OR excluded.recipients = '{}' THEN m.recipients ELSE excluded.recipients END,
		erased = m.erased AND excluded.recipients = '{}',
		ledger = $1
	WHERE m.ledger = $1 OR m.ledger = ANY ($2)
	RETURNING id, xmax = 0 AS new
), of_new AS (
	INSERT INTO terms SELECT * FROM unnest($10::bigint[], $11::uuid[]) AS t(term, id) WHERE (id IN (SELECT id FROM own WHERE new)) IS TRUE
)
INSERT INTO terms SELECT * FROM unnest($10::bigint[], $11::uuid[]) AS t(term, id) WHERE (id IN (SELECT id FROM own WHERE NOT new)) IS TRUE
ON CONFLICT DO NOTHING`

func queueMessageUpserts(statements *pgx.Batch, from store.LedgerHead, messages []*messageUpdate) {
	if len(messages) == 0 {
		return
	}
	// pgx would convert each uuid.UUID to a plain array by reflection.
	var ids, owners, erased [][16]byte
	var states, agents, rules, seqs, recipients []string
	var heldForPause []bool
	var terms []int64
	for _, p := range messages {
		ids, states, agents, heldForPause = append(ids, p.id), append(states, p.state), append(agents, p.agent), append(heldForPause, p.isHeldForPause)
		rules = append(rules, store.SanitizeText(strings.Join(p.rules, "\n"), chain.MaxRecordBytes))
		seqs, recipients = append(seqs, formatSQLArray(p.seqs)), append(recipients, formatSQLArray(p.recipientKeys))
		all := slices.Concat(p.recordKeys, p.recipientKeys)
		slices.Sort(all)
		for terms = append(terms, slices.Compact(all)...); len(owners) < len(terms); {
			owners = append(owners, p.id)
		}
		if p.isErased {
			erased = append(erased, p.id)
		}
	}
	statements.Queue(upsertMessagesSQL, from.ID, from.AncestorIDs, ids, states, agents, rules, heldForPause, seqs, recipients, terms, owners)
	if len(erased) > 0 {
		queueIndexErasure(statements, `ledger = $1 AND id = ANY ($2)`, from.ID, erased)
	}
}

// formatSQLArray formats numbers as an array literal, because unnest would flatten nested arrays.
func formatSQLArray[N int64 | uint64](numbers []N) string {
	text := []byte{'{'}
	for i, n := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(n), 10)
	}
	return string(append(text, '}'))
}

// queueIndexErasure overrides genericPlanTxOptions, because the best plan depends on the current table sizes.
func queueIndexErasure(statements *pgx.Batch, condition string, args ...any) {
	statements.Queue(`SET LOCAL plan_cache_mode = force_custom_plan`)
	statements.Queue(BuildIndexErasureSQL(condition), args...)
}

// BuildIndexErasureSQL returns SQL that marks the messages matching condition as erased and deletes their recipient keys.
func BuildIndexErasureSQL(condition string) string {
	return `WITH gone AS (SELECT id, recipients FROM messages WHERE NOT erased AND ` + condition + ` FOR UPDATE),
		marked AS (UPDATE messages SET erased = true, recipients = '{}' WHERE id IN (SELECT id FROM gone))
		DELETE FROM terms WHERE (term, message) IN (SELECT unnest(recipients), id FROM gone)`
}

// indexControlRecord indexes a sidecar's pauses and trusted recipients, and reports whether r changes the pauses.
func indexControlRecord(statements *pgx.Batch, ledger int64, r *chain.Record) bool {
	agent, author, at := store.SanitizeText(r.Agent, store.MaxNameBytes), store.SanitizeText(r.DecidedBy, store.MaxNameBytes), clampToNow(r.Time)
	switch r.Type {
	case chain.SendingPaused:
		statements.Queue(`INSERT INTO pauses VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, ledger, agent, author, at)
	case chain.SendingResumed:
		statements.Queue(`DELETE FROM pauses WHERE ledger = $1 AND $2 IN ('', agent)`, ledger, agent)
	case chain.RecipientTrusted:
		statements.Queue(`INSERT INTO trusts VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`, ledger, r.ID, agent, author, at)
	case chain.TrustRevoked:
		statements.Queue(`DELETE FROM trusts WHERE ledger = $1 AND id = $2`, ledger, r.Ref)
	default:
	}
	return r.Type == chain.SendingPaused || r.Type == chain.SendingResumed
}

// clampToNow limits t to the current time, in case a sidecar's clock is ahead.
func clampToNow(t time.Time) time.Time {
	if now := time.Now(); t.After(now) {
		return now
	}
	return t
}
