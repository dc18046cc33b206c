package store

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// Record types of the hub's own ledger, besides sign-ins, pauses and command outcomes. Host is the label of the affected
// ledger.
const (
	Enrolled          chain.Type = "HUB_ENROLLED"
	Revoked           chain.Type = "HUB_REVOKED"
	LedgerJoined      chain.Type = "HUB_LEDGER_JOINED"
	LedgerDiverged    chain.Type = "HUB_LEDGER_DIVERGED"
	LedgerStale       chain.Type = "HUB_LEDGER_STALE"
	LedgerReturned    chain.Type = "HUB_LEDGER_RETURNED"
	LedgerRetired     chain.Type = "HUB_LEDGER_RETIRED"
	BatchRefused      chain.Type = "HUB_BATCH_REFUSED"
	CommandQueued     chain.Type = "HUB_COMMAND_QUEUED"
	CommandDelivered  chain.Type = "HUB_COMMAND_DELIVERED"
	CommandExpired    chain.Type = "HUB_COMMAND_EXPIRED"
	CommandSuperseded chain.Type = "HUB_COMMAND_SUPERSEDED"
	PolicyPublished   chain.Type = "HUB_POLICY_PUBLISHED"
	LimitExceeded     chain.Type = "HUB_LIMIT_PASSED"
	ErasureRequested  chain.Type = "HUB_ERASURE_REQUESTED"
)

// RecordTypes lists the hub's own record types.
var RecordTypes = []chain.Type{
	Enrolled, Revoked, LedgerJoined, LedgerDiverged, LedgerStale, LedgerReturned, LedgerRetired, BatchRefused,
	CommandQueued, CommandDelivered, CommandExpired, CommandSuperseded, PolicyPublished, LimitExceeded, ErasureRequested,
}

var alertTypes = []chain.Type{LedgerDiverged, LedgerStale, BatchRefused, LimitExceeded}

// Tx is a database transaction whose records are appended to the hub's ledger on commit.
type Tx struct {
	pgx.Tx
	Ctx     context.Context
	Store   *Store
	records []chain.Record
	details [][]byte
}

// RunTransaction calls fn in a transaction, which commits unless fn fails.
func (s *Store) RunTransaction(ctx context.Context, fn func(*Tx) error) error {
	return s.RunTransactionWithOptions(ctx, pgx.TxOptions{}, fn)
}

// RunTransactionWithOptions is RunTransaction with options.
func (s *Store) RunTransactionWithOptions(ctx context.Context, options pgx.TxOptions, fn func(*Tx) error) error {
	t := &Tx{Ctx: ctx, Store: s}
	err := pgx.BeginTxFunc(ctx, s.DB, options, func(pgxTx pgx.Tx) error {
		t.Tx = pgxTx
		if err := fn(t); err != nil || len(t.records) == 0 {
			return err
		}
		return t.appendRecords()
	})
	for i, r := range t.records {
		if err == nil && slices.Contains(alertTypes, r.Type) {
			s.Log.Error("alert: "+string(r.Type), "ledger", r.Host, "agent", r.Agent, "cause", r.Cause, "note", string(t.details[i]))
		}
	}
	return err
}

// RunWithFleetLock is RunTransaction with the fleet lock held.
func (s *Store) RunWithFleetLock(ctx context.Context, fn func(*Tx) error) error {
	return s.RunTransaction(ctx, func(t *Tx) error {
		if err := t.ExecSQL(`SELECT pg_advisory_xact_lock($1)`, FleetLockID); err != nil {
			return err
		}
		return fn(t)
	})
}

// ExecSQL executes a statement and discards its result.
func (t *Tx) ExecSQL(sql string, args ...any) error {
	_, err := t.Exec(t.Ctx, sql, args...)
	return err
}

// AddRecord stores note permanently, so note must not contain a recipient.
func (t *Tx) AddRecord(r chain.Record, note string) {
	t.AddUnmaskedRecord(r, []byte(t.Store.Detector.Mask(note)))
}

// AddUnmaskedRecord is AddRecord for a detail that is stored verbatim.
func (t *Tx) AddUnmaskedRecord(r chain.Record, detail []byte) {
	if len(detail) > 0 {
		r.DetailSHA256 = chain.Sum(detail)
	}
	t.records, t.details = append(t.records, r), append(t.details, detail)
}

// NewOperatorRecord returns a record of type kind that is attributed to by.
func NewOperatorRecord(by egress.Reviewer, kind chain.Type) chain.Record {
	r := by.NewRecord()
	r.Type = kind
	return r
}

func (t *Tx) appendRecords() error {
	hubLedger, err := t.LockLedger(0)
	if err != nil {
		return err
	}
	now, pending := time.Now().UTC().Truncate(time.Microsecond), hubLedger.BeginAppend()
	var digests, notes [][]byte
	for i, r := range t.records {
		r.Version, r.Seq, r.ID, r.Parent, r.Time, r.Source = chain.Version, pending.Tree.Size()+1, ledger.NewID(), pending.HeadHash, now, chain.SourceObserved
		if r.Actor == "" {
			r.Actor = "hub"
		}
		line, err := json.Marshal(&r)
		if err != nil {
			return err
		}
		pending.AddRecord(line, &r)
		if len(t.details[i]) > 0 {
			digests, notes = append(digests, r.DetailSHA256[:]), append(notes, t.details[i])
		}
	}
	signed, err := chain.Checkpoint{Origin: hubLedger.Origin, Size: pending.Tree.Size(), Root: pending.Tree.Root()}.Sign(t.Store.Signer)
	if err != nil {
		return err
	}
	b := new(pgx.Batch)
	if err := pending.WriteRecords(t, b, signed); err != nil {
		return err
	}
	b.Queue(`INSERT INTO notes SELECT * FROM unnest($1::bytea[], $2::bytea[]) ON CONFLICT DO NOTHING`, digests, notes)
	return t.SendBatch(t.Ctx, b).Close()
}

// NotifyTopic notifies the subscribers of topic when the transaction commits.
func (t *Tx) NotifyTopic(topic string) error { return t.ExecSQL(NotifySQL, topic) }

// RecordCount returns the number of records added so far.
func (t *Tx) RecordCount() int { return len(t.records) }
