// Package rpc queues signed requests for sidecars and collects their replies.
package rpc

import (
	"context"
	"crypto/hpke"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
	"uuid"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

// Timeouts for replies from sidecars.
const (
	ListTimeout    = 3 * time.Second
	CommandTimeout = 15 * time.Second
	ReadTimeout    = time.Minute
	// onlineCheckInterval is the grace period for a sidecar to reconnect to another replica.
	onlineCheckInterval = time.Second
)

// ErrNoResponse means that a sidecar did not reply before the timeout. A command for it stays queued.
var ErrNoResponse = errors.New("its sidecar does not answer")

// NewNoResponseError wraps ErrNoResponse with the label of a ledger.
func NewNoResponseError(label string) error { return fmt.Errorf("%w (%s)", ErrNoResponse, label) }

// Client exchanges requests and replies with sidecars through the database.
type Client struct{ Store *store.Store }

// Target identifies the ledger that a request is addressed to.
type Target struct {
	ID            int64
	Label, Origin string
}

// Request is one operation, addressed to one or more ledgers.
type Request struct {
	fleet.SignedCommand
	// isCommand marks a write, which is recorded and outlives its caller. A query is neither recorded nor kept.
	isCommand     bool
	PolicyVersion pgtype.Int8
	// reviewer is nil for a request that the hub initiates.
	reviewer *egress.Reviewer

	correlationID  uuid.UUID
	replyKey       hpke.PrivateKey
	pendingTargets map[uuid.UUID]Target
}

// NewRequest returns a request for op. by is nil if the hub initiates it.
func NewRequest(op admin.AnyOperation, by *egress.Reviewer) *Request {
	return &Request{Op: op.GetSpec().Name, isCommand: op.GetSpec().Access != admin.AccessRead, reviewer: by}
}

// TagHubReviewer prefixes by.Source with "hub, " for the sidecar's records.
func TagHubReviewer(by egress.Reviewer) egress.Reviewer {
	by.Source = "hub, " + by.Source
	return by
}

// QueueRequest queues e for each ledger in to, with the value that input returns for it.
func QueueRequest[In any](t *store.Tx, e *Request, to []Target, input func(Target) In) error {
	for batch := range slices.Chunk(to, 200) {
		if err := queueRequestBatch(t, e, batch, input); err != nil {
			return err
		}
	}
	return nil
}

func queueRequestBatch[In any](t *store.Tx, e *Request, to []Target, input func(Target) In) error {
	var ids []uuid.UUID
	var ledgers []int64
	var signed []string
	var inputs [][]byte
	r := chain.Record{Type: store.CommandQueued}
	if e.reviewer != nil {
		r, e.Author = store.NewOperatorRecord(*e.reviewer, store.CommandQueued), store.SanitizeText(e.reviewer.Name, store.MaxNameBytes)
	}
	for _, l := range to {
		in, err := json.Marshal(input(l))
		if err != nil {
			return err
		}
		e.ID, e.Origin = uuid.NewV7(), l.Origin
		request, err := e.Sign(t.Store.Signer, in)
		if err != nil {
			return err
		}
		ids, ledgers, signed, inputs = append(ids, e.ID), append(ledgers, l.ID), append(signed, request.SignedNote), append(inputs, request.Input)
		if e.pendingTargets != nil {
			e.pendingTargets[e.ID] = l
		}
		r.Host, r.Ref, r.Cause = l.Label, e.ID, e.Op
		if e.isCommand {
			t.AddUnmaskedRecord(r, []byte(request.SignedNote))
		}
	}
	const rows = ` FROM unnest($1::uuid[], $2::bigint[], $3::text[], $4::bytea[]) AS r`
	sql, args := `INSERT INTO questions (id, ledger, signed, input, asker) SELECT r.*, $5`+rows, []any{ids, ledgers, signed, inputs, e.correlationID}
	if e.isCommand {
		sql = `INSERT INTO commands (id, ledger, signed, input, asker, op, author, policy, expires) SELECT r.*, $5, $6, $7, $8, $9` + rows
		args = append(args, e.Op, e.Author, e.PolicyVersion, pgtype.Timestamptz{Time: e.ExpiresAt, Valid: !e.ExpiresAt.IsZero()})
	}
	if err := t.ExecSQL(sql, args...); err != nil {
		return err
	}
	return t.ExecSQL(`SELECT pg_notify('outseal', 'ledger ' || id) FROM unnest($1::bigint[]) AS id`, ledgers)
}

// NewConstantInput returns an input function that yields in for every ledger.
func NewConstantInput[In any](in In) func(Target) In {
	return func(Target) In { return in }
}

// Reply is one ledger's response. Both Result and Err may be set.
type Reply[Out any] struct {
	Target
	Result Out
	Err    error
}

// CollectReplies calls queue, which must queue e, and returns one reply per ledger. It stops waiting before replyTimeout
// once all remaining ledgers are offline.
func (c *Client) CollectReplies[Out any](ctx context.Context, e *Request, replyTimeout time.Duration, queue func() error) (replies []Reply[Out], err error) {
	if e.replyKey, err = fleet.NewReplyKey(); err != nil {
		return nil, err
	}
	e.correlationID, e.ReplyKey, e.pendingTargets = uuid.New(), e.replyKey.PublicKey().Bytes(), map[uuid.UUID]Target{}
	notified, stop := c.Store.Bus.Subscribe(e.correlationID.String())
	defer stop()
	if err := queue(); err != nil {
		return nil, err
	}
	timeout, check := time.After(replyTimeout), time.Tick(onlineCheckInterval)
	for waiting := true; waiting && len(e.pendingTargets) > 0; {
		select {
		case <-notified:
		case <-check:
			waiting, err = c.isAnyOnline(ctx, e.pendingTargets)
		case <-timeout:
			waiting = false
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if err == nil {
			replies, err = c.readReplies(ctx, e, replies)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, l := range e.pendingTargets {
		replies = append(replies, Reply[Out]{Target: l, Err: NewNoResponseError(l.Label)})
	}
	return replies, nil
}

func (c *Client) isAnyOnline(ctx context.Context, targets map[uuid.UUID]Target) (found bool, err error) {
	var ids []int64
	for _, l := range targets {
		ids = append(ids, l.ID)
	}
	err = c.Store.DB.QueryRow(ctx, `SELECT EXISTS (SELECT FROM ledgers WHERE id = ANY ($1) AND `+store.IsOnlineSQL+`)`, ids).Scan(&found)
	return found, err
}

func (c *Client) readReplies[Out any](ctx context.Context, e *Request, replies []Reply[Out]) ([]Reply[Out], error) {
	rows, err := store.QueryStructs[struct {
		ID                       uuid.UUID
		EncryptedResult, Failure []byte
	}](ctx, c.Store.DB, `DELETE FROM answers WHERE asker = $1 RETURNING id, sealed, failure`, e.correlationID)
	for _, row := range rows {
		r, answer := Reply[Out]{Target: e.pendingTargets[row.ID]}, fleet.Response{EncryptedResult: row.EncryptedResult}
		delete(e.pendingTargets, row.ID)
		if len(row.EncryptedResult) > 0 {
			var result []byte
			if result, r.Err = answer.DecryptResult(e.replyKey, row.ID); r.Err == nil {
				r.Err = json.Unmarshal(result, &r.Result)
			}
		}
		if json.Unmarshal(row.Failure, &answer.Failure) == nil && answer.Failure != nil {
			r.Err = answer.Failure
		}
		replies = append(replies, r)
	}
	return replies, err
}

// QuerySidecars runs the read-only operation op on the ledgers in to.
func (c *Client) QuerySidecars[In, Out any](ctx context.Context, op *admin.Operation[In, admin.None, Out], to []Target, replyTimeout time.Duration, input func(Target) In) ([]Reply[Out], error) {
	if len(to) == 0 {
		return nil, nil
	}
	e := NewRequest(op, nil)
	return c.CollectReplies[Out](ctx, e, replyTimeout, func() error {
		return c.Store.RunTransaction(ctx, func(t *store.Tx) error { return QueueRequest(t, e, to, input) })
	})
}

// ExecuteCommand queues a command for one ledger and waits for its reply.
func (c *Client) ExecuteCommand[Out, In any](ctx context.Context, e *Request, to Target, in In) (Reply[Out], error) {
	replies, err := c.CollectReplies[Out](ctx, e, CommandTimeout, func() error {
		return c.Store.RunTransaction(ctx, func(t *store.Tx) error { return QueueRequest(t, e, []Target{to}, NewConstantInput(in)) })
	})
	if err != nil {
		return Reply[Out]{}, err
	}
	return replies[0], nil
}
