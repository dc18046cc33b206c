package hub

import (
	"context"
	"errors"
	"strings"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// maxSearchCandidates bounds the index matches that one call filters by state or agent.
const maxSearchCandidates = 2000

// parseSearchKeys returns an index key for each possible interpretation of text.
func (i messageIndex) parseSearchKeys(text string) []int64 {
	terms := []int64{i.store.IndexSecret.HashMessageID(text)}
	if address, err := mime.ParseAddress(strings.Trim(text, "<>")); err == nil {
		terms = append(terms, i.store.IndexSecret.HashRecipient(address))
	}
	if domain, err := mime.NormalizeDomain(strings.TrimLeft(text, "*@")); err == nil {
		terms = append(terms, i.store.IndexSecret.HashDomain(domain))
	}
	var digest chain.Digest
	if digest.UnmarshalText([]byte(text)) == nil {
		terms = append(terms, i.store.IndexSecret.HashDigest(digest))
	}
	return terms
}

// findIDsByText returns up to limit IDs below before, newest first, of the messages that match text.
func (i messageIndex) findIDsByText(ctx context.Context, text string, before uuid.UUID, limit int) ([]uuid.UUID, error) {
	// A shorter prefix could be an unrelated number, such as an order number.
	if len(text) >= 8 {
		if m, err := i.findByIDPrefix(ctx, text); err == nil {
			return []uuid.UUID{m.ID}, nil
		} else if !errors.Is(err, egress.ErrNotFound) && !errors.Is(err, egress.ErrInvalid) {
			return nil, err
		}
	}
	return store.QueryColumn[uuid.UUID](ctx, i.store.DB, `SELECT DISTINCT message FROM unnest($1::bigint[]) AS search_key,
		LATERAL (SELECT message FROM terms WHERE term = search_key AND message < $2 ORDER BY message DESC LIMIT $3) AS found
		ORDER BY message DESC LIMIT $3`, i.parseSearchKeys(text), before, limit)
}

// searchMessages uses only the index, because subjects are stored only on the sidecars.
func (s *Service) searchMessages(ctx context.Context, q admin.SearchQuery) (page admin.SearchPage, err error) {
	if q.BeforeID == uuid.Nil() {
		q.BeforeID = uuid.Max()
	}
	var f store.Filter
	addMessageConditions(&f, nil, q.Agent, "")
	if q.State != "" {
		addMessageConditions(&f, []item.State{q.State}, "", "")
	}
	if text := strings.TrimSpace(q.Text); text != "" {
		maxCandidates := q.Limit + 1
		if len(f.Conditions) > 0 {
			maxCandidates = max(maxCandidates, maxSearchCandidates)
		}
		ids, err := s.index.findIDsByText(ctx, text, q.BeforeID, maxCandidates)
		if len(ids) == 0 {
			return page, err
		}
		f.AddCondition(`m.id = ANY (?)`, ids)
		if len(ids) == maxCandidates {
			page.Next = ids[maxCandidates-1]
		}
	}
	f.AddCondition(`m.id < ?`, q.BeforeID)
	found, err := s.index.findMessages(ctx, f, true, 0, q.Limit+1)
	if err != nil {
		return page, err
	}
	if len(found) > q.Limit && q.Limit > 0 {
		found = found[:q.Limit]
		page.Next = found[q.Limit-1].ID
	}
	page.Items, err = s.summarizeMessages(ctx, found)
	return page, err
}
