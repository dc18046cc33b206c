package hub

import (
	"context"
	"time"

	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
)

var errorStates = []item.State{item.Failed, item.Stalled, item.Unknown}

const needsReviewSQL = `m.state IN ('held', 'failed', 'stalled', 'unknown') AND ` + inActiveLedgerSQL

// computeQueueVersion hashes the queue. A counter could be read before the corresponding change had committed.
func (i messageIndex) computeQueueVersion(ctx context.Context) (version uint64, err error) {
	err = i.store.DB.QueryRow(ctx, `SELECT coalesce(bit_xor(hash), 0) & (1::bigint << 52) - 1 FROM (
		SELECT hashtextextended(id::text, cardinality(seqs)) FROM messages m WHERE `+needsReviewSQL+`
		UNION ALL SELECT hashtextextended(agent, ledger) FROM pauses) AS parts(hash)`).Scan(&version)
	return version, err
}

func (s *Service) listQueue(ctx context.Context, q admin.QueueQuery) (page admin.QueuePage, err error) {
	if page.Version, err = s.index.computeQueueVersion(ctx); err != nil {
		return page, err
	}
	var f store.Filter
	states := []item.State{item.Held}
	if q.ErrorsOnly {
		states = errorStates
	}
	f.AddCondition(inActiveLedgerSQL)
	addMessageConditions(&f, states, "", "")
	const groupByCountSQL = ` GROUP BY 1 ORDER BY 2 DESC, 1`
	if page.Agents, err = store.QueryStructs[admin.NamedCount](ctx, s.Store.DB, `SELECT agent, count(*) FROM messages m WHERE `+f.BuildWhereClause()+groupByCountSQL, f.Args...); err != nil {
		return page, err
	}
	if page.Rules, err = store.QueryStructs[admin.NamedCount](ctx, s.Store.DB, `SELECT rule, count(*) FROM messages m, unnest`+rulesSQL+` AS rule WHERE `+f.BuildWhereClause()+groupByCountSQL, f.Args...); err != nil {
		return page, err
	}
	addMessageConditions(&f, nil, q.Agent, q.Rule)
	if q.SearchText != "" {
		f.AddCondition(`EXISTS (SELECT FROM terms WHERE term = ANY (?) AND message = m.id)`, s.index.parseSearchKeys(q.SearchText))
	}
	if err := s.Store.DB.QueryRow(ctx, `SELECT count(*) FILTER (WHERE m.state = 'held'), count(*) FILTER (WHERE m.state <> 'held'),
		count(*) FILTER (WHERE `+f.BuildWhereClause()+`) FROM messages m WHERE `+needsReviewSQL, f.Args...).Scan(&page.HeldCount, &page.ErrorCount, &page.MatchCount); err != nil {
		return page, err
	}
	page.Offset = q.ClampOffset(page.MatchCount)
	if q.Limit <= 0 {
		return page, nil
	}
	found, err := s.index.findMessages(ctx, f, q.NewestFirst, page.Offset, q.Limit)
	if err == nil {
		page.Items, err = s.summarizeMessages(ctx, found)
	}
	return page, err
}

func (s *Service) waitForQueueChange(ctx context.Context, version uint64) (admin.None, error) {
	notified, stop := s.Store.Bus.Subscribe(store.QueueTopic)
	defer stop()
	for {
		if now, err := s.index.computeQueueVersion(ctx); now != version || err != nil {
			return admin.None{}, err
		}
		// Throttle: a busy fleet sends far more notifications than there are queue changes.
		time.Sleep(100 * time.Millisecond)
		select {
		case <-notified:
		case <-ctx.Done():
			return admin.None{}, ctx.Err()
		}
	}
}
