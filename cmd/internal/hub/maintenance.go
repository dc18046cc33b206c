package hub

import (
	"context"
	"fmt"
	"time"

	"github.com/outseal/outseal/cmd/internal/hub/ingest"
	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

// recipientLimitAuthor contains a space, so it cannot equal a user name.
const recipientLimitAuthor = "recipient limit"

// Maintenance holds the periodic tasks that one of the replicas must run about once per second.
type Maintenance struct {
	Store *store.Store
	// StaleTimeout is the time without contact after which a ledger is marked stale.
	StaleTimeout time.Duration
	// An agent that exceeds MaxRecipients within RecipientWindow, summed over all sidecars, is paused. 0 disables the limit.
	MaxRecipients   int
	RecipientWindow time.Duration

	// healthySince is the start of the current run of successful calls.
	healthySince time.Time
}

// RunOnce runs each task once. Calls must not overlap.
func (m *Maintenance) RunOnce(ctx context.Context) error {
	if m.healthySince.IsZero() {
		m.healthySince = time.Now()
	}
	err := m.Store.RunTransaction(ctx, func(t *store.Tx) error {
		var hasLock bool
		if err := t.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock($1)`, store.FleetLockID).Scan(&hasLock); !hasLock {
			return err
		}
		for _, task := range []func(*store.Tx) error{m.markStaleLedgers, markReconnectedLedgers, m.enforceRecipientLimit, m.deleteExpiredRows} {
			if err := task(t); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		m.healthySince = time.Time{}
	}
	return err
}

func (m *Maintenance) markStaleLedgers(t *store.Tx) error {
	// After a hub outage, allow a grace period for sidecars to reconnect.
	if time.Since(m.healthySince) < min(m.StaleTimeout, time.Minute) {
		return nil
	}
	staleLedgers, err := store.QueryStructs[struct {
		Label, LastRecordType string
		Size                  uint64
		LastSeen              time.Time
	}](t.Ctx, t, `UPDATE ledgers SET state = 'stale', since = now() WHERE id > 0 AND state = 'live' AND seen < now() - $1::interval AND NOT `+store.IsOnlineSQL+`
		RETURNING label, coalesce((SELECT type FROM records WHERE ledger = id AND seq = size), ''), size, seen`, m.StaleTimeout)
	for _, l := range staleLedgers {
		cause := "vanished"
		if l.LastRecordType == string(chain.ServerStopped) {
			cause = "stopped"
		}
		t.AddRecord(chain.Record{Type: store.LedgerStale, Host: l.Label, Cause: cause}, fmt.Sprintf("last heard of at %s, with %d records", l.LastSeen.UTC().Format(time.RFC3339), l.Size))
	}
	return err
}

func markReconnectedLedgers(t *store.Tx) error {
	returnedLedgers, err := store.QueryStructs[struct {
		ID                           int64
		Label, Origin, PreviousState string
	}](t.Ctx, t, `UPDATE ledgers SET state = 'live', since = now() FROM (SELECT id, state FROM ledgers WHERE state <> 'live' AND seen > since) AS was
		WHERE ledgers.id = was.id RETURNING was.id, label, origin, was.state`)
	for _, l := range returnedLedgers {
		t.AddRecord(chain.Record{Type: store.LedgerReturned, Host: l.Label, Cause: l.PreviousState}, "")
		if l.PreviousState == string(LedgerRetired) && err == nil {
			err = rpc.QueueInitialCommands(t, rpc.Target{ID: l.ID, Label: l.Label, Origin: l.Origin})
		}
	}
	return err
}

func (m *Maintenance) enforceRecipientLimit(t *store.Tx) error {
	if m.MaxRecipients == 0 {
		return nil
	}
	// A resume resets the count; otherwise the same messages would pause the agent again.
	agentsOverLimit, err := store.QueryStructs[admin.NamedCount](t.Ctx, t, `SELECT name, sum(n)::bigint FROM counts
		WHERE kind = $1 AND at > now() - $2::interval AND name <> ''
			AND NOT EXISTS (SELECT FROM resumptions WHERE agent IN ('', name) AND resumptions.at >= counts.at)
			AND NOT EXISTS (SELECT FROM pauses WHERE ledger = 0 AND agent = name)
		GROUP BY name HAVING sum(n) > $3::bigint`, ingest.RecipientCounterKind, m.RecipientWindow, m.MaxRecipients)
	for _, agent := range agentsOverLimit {
		note := fmt.Sprintf("%d recipients within %v across the fleet, and the limit is %d", agent.N, m.RecipientWindow, m.MaxRecipients)
		t.AddRecord(chain.Record{Type: store.LimitExceeded, Agent: agent.Name, Count: agent.N}, note)
		s := admin.PauseRequest{Agent: agent.Name, RequestedBy: egress.Reviewer{Name: recipientLimitAuthor, Source: "hub"}, Note: note}
		if err := rpc.PauseFleet(t, rpc.NewRequest(admin.Pause, nil), s); err != nil {
			return err
		}
	}
	return err
}

// deleteExpiredRows expires only undelivered commands: only the sidecar has the outcome of a delivered command.
func (m *Maintenance) deleteExpiredRows(t *store.Tx) error {
	if _, err := rpc.TransitionCommands(t, rpc.CommandExpired, "its sidecar did not come back in time", `commands.state = 'queued' AND expires < now()`); err != nil {
		return err
	}
	return t.ExecSQL(`WITH unasked AS (DELETE FROM questions WHERE created < now() - $1::interval),
			unread AS (DELETE FROM answers WHERE created < now() - interval '1 minute')
		DELETE FROM counts WHERE ctid = ANY (ARRAY(SELECT ctid FROM counts
			WHERE kind = $2 AND at < now() - $3::interval OR kind = ANY ($4) AND at < now() - $5::interval FOR UPDATE SKIP LOCKED))`,
		eraseTimeout, ingest.RecipientCounterKind, max(m.RecipientWindow, 10*time.Minute), []string{ingest.VolumeCounterKind, ingest.WaitCounterKind, ingest.RuleCounterKind}, (admin.MaxOverviewDays+1)*24*time.Hour)
}
