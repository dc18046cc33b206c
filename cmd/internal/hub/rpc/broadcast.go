package rpc

import (
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger/chain"
)

// ActiveSidecarsSQL selects a Target for each sidecar that is not retired.
const ActiveSidecarsSQL = `SELECT id, label, origin FROM ledgers WHERE id > 0 AND state <> 'retired'`

// BroadcastRequest queues e for every sidecar that is not retired.
func BroadcastRequest[In any](t *store.Tx, e *Request, in In) error {
	all, err := store.QueryStructs[Target](t.Ctx, t, ActiveSidecarsSQL)
	if err != nil {
		return err
	}
	return QueueRequest(t, e, all, NewConstantInput(in))
}

// PauseFleet stores and broadcasts the pause s.
func PauseFleet(t *store.Tx, e *Request, s admin.PauseRequest) error {
	if err := t.ExecSQL(`INSERT INTO pauses VALUES (0, $1, $2, now()) ON CONFLICT DO NOTHING`, s.Agent, s.RequestedBy.Name); err != nil {
		return err
	}
	if err := supersedeResumes(t, s); err != nil {
		return err
	}
	return broadcastPauseChange(t, chain.SendingPaused, e, s)
}

// ResumeFleet deletes the pauses that s matches and broadcasts s.
func ResumeFleet(t *store.Tx, e *Request, s admin.PauseRequest) error {
	if err := t.ExecSQL(`WITH ended AS (DELETE FROM pauses WHERE ledger = 0 AND $1 IN ('', agent))
		INSERT INTO resumptions VALUES ($1, now()) ON CONFLICT (agent) DO UPDATE SET at = now()`, s.Agent); err != nil {
		return err
	}
	return broadcastPauseChange(t, chain.SendingResumed, e, s)
}

func broadcastPauseChange(t *store.Tx, kind chain.Type, e *Request, s admin.PauseRequest) error {
	r := store.NewOperatorRecord(s.RequestedBy, kind)
	r.Agent = s.Agent
	t.AddRecord(r, store.RedactAddresses(s.Note))
	if err := BroadcastRequest(t, e, s); err != nil {
		return err
	}
	return t.NotifyTopic(store.QueueTopic)
}

// QueueInitialCommands queues the fleet's pauses and policy for a new or reactivated ledger.
func QueueInitialCommands(t *store.Tx, to Target) error {
	pauses, err := store.QueryStructs[queue.Pause](t.Ctx, t, `SELECT agent, author, since FROM pauses WHERE ledger = 0`)
	if err != nil {
		return err
	}
	for _, p := range pauses {
		s := admin.PauseRequest{Agent: p.Agent, RequestedBy: egress.Reviewer{Name: p.By, Source: "hub"}, Note: "the fleet is paused since " + p.Since.UTC().Format(time.RFC3339)}
		if err := QueueRequest(t, NewRequest(admin.Pause, nil), []Target{to}, NewConstantInput(s)); err != nil {
			return err
		}
	}
	latest, err := store.QueryStructs[fleet.PolicyVersion](t.Ctx, t, `SELECT number, source FROM policies ORDER BY number DESC LIMIT 1`)
	if len(latest) == 0 {
		return err
	}
	return QueueRequest(t, NewPolicyRequest(latest[0].Number, nil), []Target{to}, NewConstantInput(latest[0]))
}

// InheritCommands copies the unacknowledged erasures and trust revocations of its ancestors to descendant, a forked or
// restored ledger with the same content and trusts.
func InheritCommands(t *store.Tx, descendant Target) error {
	commands, err := store.QueryStructs[struct {
		Op, Author string
		Input      []byte
	}](t.Ctx, t, `SELECT op, author, input FROM commands WHERE op IN ($2, $3) AND `+PendingCommandSQL+`
		AND ledger IN (SELECT unnest(elders) FROM ledgers WHERE id = $1) ORDER BY n`, descendant.ID, admin.Erase.Name, admin.RevokeTrust.Name)
	queued := map[string]bool{}
	for _, c := range commands {
		// Several ancestors can have the same command.
		if input := fleet.StripSalt(c.Input); err == nil && !queued[string(input)] {
			queued[string(input)] = true
			err = QueueRequest(t, &Request{Op: c.Op, Author: c.Author, isCommand: true}, []Target{descendant}, NewConstantInput(input))
		}
	}
	return err
}

// NewPolicyRequest returns a command to apply policy version number.
func NewPolicyRequest(number int64, by *egress.Reviewer) *Request {
	return &Request{Op: fleet.ApplyPolicyOp, isCommand: true, PolicyVersion: pgtype.Int8{Int64: number, Valid: true}, reviewer: by}
}
