package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"uuid"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// QueueQuery selects one page of the review queue. Zero fields match everything.
type QueueQuery struct {
	// ErrorsOnly selects unknown, stalled and failed mail instead of holds.
	ErrorsOnly bool
	Agent      string
	Rule       string
	// SearchText is an address, a domain, a Message-ID or a digest.
	SearchText    string
	NewestFirst   bool
	Offset, Limit int
}

// ClampOffset returns the QueuePage.Offset for the given number of matching items.
func (q QueueQuery) ClampOffset(matching int) int {
	if offset := max(0, q.Offset); offset < matching {
		return offset
	}
	return max(0, matching-1) / max(1, q.Limit) * q.Limit
}

// QueuePage is a page of the queue, with counts for the entire queue.
type QueuePage struct {
	Items []view.Summary
	// Offset is the query's offset, or the last page's offset if the queue has shrunk below the query's.
	Offset, MatchCount    int
	HeldCount, ErrorCount int
	// Agents and Rules count the items of the selected kind, regardless of the other filters.
	Agents, Rules []NamedCount
	Version       uint64
}

// NamedCount is the number of occurrences of a name.
type NamedCount struct {
	Name string
	N    int
}

// sortByCount returns counts in descending order.
func sortByCount(counts map[string]int) (list []NamedCount) {
	for name, n := range counts {
		list = append(list, NamedCount{name, n})
	}
	slices.SortFunc(list, func(a, b NamedCount) int { return cmp.Or(b.N-a.N, strings.Compare(a.Name, b.Name)) })
	return list
}

// ListQueue returns a page of the messages that await an operator.
var ListQueue = declareUnaryOperation(OperationSpec{"queue", AccessRead, AnyRole, TransportInProcess}, listQueue).
	withValidation(func(q QueueQuery) error { return validateLimit(q.Limit) })

func listQueue(_ context.Context, s *LocalService, q QueueQuery) (QueuePage, error) {
	version := s.Ledger.Size()
	return ledger.Read(s.Ledger, func(r *ledger.Reader) QueuePage {
		page := QueuePage{Version: version}
		ids := q.countMatches(r, &page)
		page.MatchCount, page.Offset = len(ids), q.ClampOffset(len(ids))
		for it := range loadItems(r, ids[page.Offset:min(len(ids), page.Offset+q.Limit)]) {
			summary, _ := view.LoadSummary(r, &it)
			page.Items = append(page.Items, summary)
		}
		return page
	})
}

// countMatches fills in the page's counts, and returns every id that matches.
func (q QueueQuery) countMatches(r *ledger.Reader, page *QueuePage) (ids []uuid.UUID) {
	agents, rules := map[string]int{}, map[string]int{}
	for entry := range queue.ScanQueueIndex(r, ledger.Ascending) {
		isError := entry.State != item.Held
		if isError {
			page.ErrorCount++
		} else {
			page.HeldCount++
		}
		if isError != q.ErrorsOnly {
			continue
		}
		agents[entry.Agent]++
		for _, rule := range entry.Rules {
			rules[rule]++
		}
		if (q.Agent == "" || q.Agent == entry.Agent) && (q.Rule == "" || slices.Contains(entry.Rules, q.Rule)) {
			ids = append(ids, entry.ID)
		}
	}
	page.Agents, page.Rules = sortByCount(agents), sortByCount(rules)
	if q.SearchText != "" && len(ids) > 0 {
		found := map[uuid.UUID]bool{}
		for _, indexKey := range parseSearchKeys(r, q.SearchText) {
			for id := range r.Lookup(indexKey, ledger.Descending) {
				if id.Compare(ids[0]) < 0 {
					break
				}
				found[id] = true
			}
		}
		ids = slices.DeleteFunc(ids, func(id uuid.UUID) bool { return !found[id] })
	}
	if q.NewestFirst {
		slices.Reverse(ids)
	}
	return ids
}

// queueRecordTypes are the record types that change the review queue.
var queueRecordTypes = []chain.Type{
	chain.MessageHeld, chain.ApprovalRequested, chain.MessageVote, chain.MessageApproved, chain.MessageDenied,
	chain.MessageExpired, chain.MessageWithdrawn, chain.MessageFailed, chain.MessageStalled, chain.MessageUnknown,
	chain.MessageRequeued, chain.MessageClosed, chain.VerificationFailed, chain.SendingPaused, chain.SendingResumed,
}

// WaitForQueueChange blocks until the queue may differ from the given QueuePage.Version.
var WaitForQueueChange = declareUnaryOperation(OperationSpec{"queue-change", AccessRead, AnyRole, TransportInProcess}, waitForQueueChange)

func waitForQueueChange(ctx context.Context, s *LocalService, version uint64) (None, error) {
	l := s.Ledger
	// Reloading the queue is cheaper than scanning this many records.
	if size := l.Size(); version > size || size-version > maxScannedRecords {
		return None{}, nil
	}
	return None{}, l.WaitForRecord(ctx, version+1, func(line []byte) bool {
		return slices.Contains(queueRecordTypes, chain.Type(chain.ExtractField(line, "type")))
	})
}
