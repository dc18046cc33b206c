package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger/chain"
)

// maxScannedRecords bounds the records scanned for one page.
const maxScannedRecords = 20_000

// ParseType extends chain.ParseType with the hub's own record types.
func ParseType(name string) (chain.Type, error) {
	t := chain.Type(strings.NewReplacer(".", "_", "-", "_").Replace(strings.ToUpper(strings.TrimSpace(name))))
	if slices.Contains(store.RecordTypes, t) {
		return t, nil
	}
	t, err := chain.ParseType(name)
	if err != nil {
		return t, fmt.Errorf("%w, and the hub's own %v", err, store.RecordTypes)
	}
	return t, nil
}

// LogEntry is a record with the hub's metadata.
type LogEntry struct {
	// ArrivalIndex numbers the records of all ledgers in order of arrival.
	ArrivalIndex uint64 `json:"-"`
	Ledger       string `json:"ledger"`
	// ReceivedAt uses the database's clock; the record's own time uses the sidecar's.
	ReceivedAt time.Time       `json:"received"`
	Record     json.RawMessage `json:"record"`
	// Note is the detail of one of the hub's own records.
	Note string `json:"note,omitempty"`
}

// scanEntries calls fn with each record that matches f and q. orderAndLimit is appended to the SQL.
func (s *Service) scanEntries(ctx context.Context, f store.Filter, q admin.RecordQuery, orderAndLimit string, fn func(LogEntry) error) error {
	if len(q.Types) > 0 {
		f.AddCondition(`type = ANY (?)`, q.Types)
	}
	if q.Agent != "" {
		f.AddCondition(`agent = ?`, store.SanitizeText(q.Agent, store.MaxNameBytes))
	}
	if !q.Since.IsZero() {
		f.AddCondition(`received >= ?`, q.Since)
	}
	rows, _ := s.Store.DB.Query(ctx, `SELECT n, (SELECT label FROM ledgers WHERE id = ledger), received, line,
			CASE WHEN ledger = 0 THEN (SELECT note FROM notes WHERE sha256 = decode(convert_from(line, 'UTF8')::json->>'detail_sha256', 'hex')) END
		FROM records WHERE `+f.BuildWhereClause()+` `+orderAndLimit, f.Args...) // The error is reported through rows.
	defer rows.Close()
	for rows.Next() {
		var e LogEntry
		var line, note []byte
		if err := rows.Scan(&e.ArrivalIndex, &e.Ledger, &e.ReceivedAt, &line, &note); err != nil {
			return err
		}
		e.ReceivedAt, e.Record, e.Note = e.ReceivedAt.UTC(), line, string(note)
		if err := fn(e); err != nil {
			return err
		}
	}
	return rows.Err()
}

// ScanLog calls fn with the matching records of selected, or of all ledgers if it is nil, in order of arrival.
func (s *Service) ScanLog(ctx context.Context, selected *Ledger, q admin.RecordQuery, fn func(LogEntry) error) error {
	var f, messageFilter store.Filter
	order := `ORDER BY n`
	f.AddCondition(`n > ?`, q.AfterSeq)
	if selected != nil {
		order = `ORDER BY seq`
		f.AddCondition(`ledger = ?`, selected.ID)
	}
	if q.MessageID != "" {
		messages, err := s.index.findByIDOrMessageID(ctx, q.MessageID)
		if errors.Is(err, egress.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		var ids []uuid.UUID
		for _, m := range messages {
			ids = append(ids, m.ID)
		}
		messageFilter.Conditions, messageFilter.Args = append(messageFilter.Conditions, `id = ANY (?)`), append(messageFilter.Args, ids)
	}
	if q.To != "" {
		messageFilter.Conditions = append(messageFilter.Conditions, `id IN (SELECT message FROM terms WHERE term = ?)`)
		messageFilter.Args = append(messageFilter.Args, s.Store.IndexSecret.HashRecipient(q.To))
	}
	if len(messageFilter.Args) > 0 {
		f.AddCondition(`(ledger, seq) IN (SELECT ledger, unnest(seqs) FROM messages WHERE `+messageFilter.BuildWhereClause()+`)`, messageFilter.Args...)
	}
	return s.scanEntries(ctx, f, q, order, fn)
}

// listLatestRecords implements admin.ListLatestRecords, with LogEntry.ArrivalIndex as the sequence number.
func (s *Service) listLatestRecords(ctx context.Context, q admin.RecordPageQuery) (page admin.RecordPage, err error) {
	var last uint64
	if err := s.Store.DB.QueryRow(ctx, `SELECT coalesce(max(n), 0) FROM records`).Scan(&last); err != nil {
		return page, err
	}
	if q.BeforeSeq > 0 {
		last = min(last, q.BeforeSeq-1)
	}
	first := last - min(last, maxScannedRecords) + 1
	var f store.Filter
	f.AddCondition(`n BETWEEN ? AND ?`, first, last)
	err = s.scanEntries(ctx, f, q.RecordQuery, `ORDER BY n DESC LIMIT `+strconv.Itoa(q.Limit), func(e LogEntry) error {
		record, err := chain.ParseRecord(e.Record)
		note := fmt.Sprintf("Received %s\n%s", e.ReceivedAt.Format(time.RFC3339), e.Note)
		event := view.Event{Record: record, Note: strings.TrimSpace(note)}
		if e.Ledger != "hub" {
			event.Sidecar = e.Ledger
		}
		page.Events = append(page.Events, event)
		if len(page.Events) == q.Limit {
			first = e.ArrivalIndex
		}
		return err
	})
	if first > 1 {
		page.Next = first
	}
	return page, err
}
