package rpc

import (
	"context"
	"encoding/json"
	"time"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

// PendingCommandSQL is true for a command that has no outcome yet.
const PendingCommandSQL = `commands.state IN ('queued', 'delivered')`

// DeliverRequests returns only commands whose delivery is committed, so a queued one can be superseded without a race.
func (c *Client) DeliverRequests(ctx context.Context, ledger int64, inProgressIDs []uuid.UUID) ([]fleet.Request, error) {
	for {
		requests, queuedIDs, err := c.listRequests(ctx, ledger, inProgressIDs)
		if err != nil || len(queuedIDs) == 0 {
			return requests, err
		}
		if err := c.Store.RunTransaction(ctx, func(t *store.Tx) error {
			_, err := TransitionCommands(t, CommandDelivered, "", `commands.id = ANY ($3) AND commands.state = 'queued'`, queuedIDs)
			return err
		}); err != nil {
			return nil, err
		}
	}
}

func (c *Client) listRequests(ctx context.Context, ledger int64, inProgressIDs []uuid.UUID) (requests []fleet.Request, queuedIDs []uuid.UUID, err error) {
	rows, err := store.QueryStructs[struct {
		fleet.Request
		IsQueued bool
	}](ctx, c.Store.DB, `
		(SELECT id, signed, input, state = 'queued' FROM commands
			WHERE ledger = $1 AND `+PendingCommandSQL+` AND id <> ALL ($2) AND (state = 'delivered' OR expires IS NULL OR expires > now()) ORDER BY `+deliveryOrderSQL+` LIMIT 100)
		UNION ALL (SELECT id, signed, input, false FROM questions WHERE ledger = $1 AND id <> ALL ($2) LIMIT 100)`, ledger, append([]uuid.UUID{}, inProgressIDs...))
	for _, w := range rows {
		requests = append(requests, w.Request)
		if w.IsQueued {
			queuedIDs = append(queuedIDs, w.ID)
		}
	}
	return requests, queuedIDs, err
}

// StoreResponse ignores a duplicate response, and one to a request that was not addressed to ledger.
func (c *Client) StoreResponse(ctx context.Context, ledger int64, id uuid.UUID, a fleet.Response) error {
	state, reason := CommandApplied, ""
	if !a.Failure.IsApplied() {
		state, reason = CommandRejected, a.Failure.Text
		if a.Failure.Is(admin.ErrExpired) {
			state = CommandExpired
		}
	}
	failure, err := json.Marshal(a.Failure)
	if err != nil {
		return err
	}
	return c.Store.RunTransaction(ctx, func(t *store.Tx) error {
		correlationIDs, err := store.QueryColumn[uuid.UUID](ctx, t, `DELETE FROM questions WHERE ledger = $1 AND id = $2 RETURNING asker`, ledger, id)
		if err == nil && len(correlationIDs) == 0 {
			correlationIDs, err = TransitionCommands(t, state, store.RedactAddresses(reason), `ledger = $3 AND commands.id = $4`, ledger, id)
		}
		if err != nil || len(correlationIDs) == 0 || correlationIDs[0] == uuid.Nil() {
			return err
		}
		if err := t.ExecSQL(`INSERT INTO answers (asker, id, sealed, failure) VALUES ($1, $2, $3, $4)`, correlationIDs[0], id, a.EncryptedResult, failure); err != nil {
			return err
		}
		return t.NotifyTopic(correlationIDs[0].String())
	})
}

// CommandState is the delivery state of a command.
type CommandState string

// Delivery states of a command. All but CommandQueued and CommandDelivered are terminal.
const (
	CommandQueued    CommandState = "queued"
	CommandDelivered CommandState = "delivered"
	CommandApplied   CommandState = "applied"
	CommandRejected  CommandState = "rejected"
	CommandExpired   CommandState = "expired"
	// CommandSuperseded is the state of an undelivered command that a later one reverses.
	CommandSuperseded CommandState = "superseded"
)

var commandRecordTypes = map[CommandState]chain.Type{
	CommandDelivered: store.CommandDelivered, CommandApplied: chain.HubCommandApplied, CommandRejected: chain.HubCommandRejected, CommandExpired: store.CommandExpired,
	CommandSuperseded: store.CommandSuperseded,
}

// TransitionCommands sets and records the state of the unfinished commands that match condition, whose args start at $3. It
// returns their correlation IDs.
func TransitionCommands(t *store.Tx, to CommandState, reason, condition string, args ...any) (correlationIDs []uuid.UUID, err error) {
	commands, err := store.QueryStructs[struct {
		ID, CorrelationID uuid.UUID
		Op, Label         string
	}](t.Ctx, t, `UPDATE commands SET state = $1, reason = $2, input = CASE WHEN $1 = 'delivered' THEN input END
		FROM ledgers WHERE ledgers.id = ledger AND `+PendingCommandSQL+` AND `+condition+` RETURNING commands.id, asker, op, label`,
		append([]any{to, store.SanitizeText(reason, 1000)}, args...)...)
	for _, c := range commands {
		t.AddRecord(chain.Record{Type: commandRecordTypes[to], Host: c.Label, Ref: c.ID, Cause: c.Op}, "")
		correlationIDs = append(correlationIDs, c.CorrelationID)
	}
	return correlationIDs, err
}

// Command is the status of one command to one sidecar.
type Command struct {
	ID            uuid.UUID    `json:"id"`
	Ledger        string       `json:"ledger"`
	Op            string       `json:"op"`
	Author        string       `json:"by,omitempty"`
	PolicyVersion int64        `json:"policy,omitempty"`
	CreatedAt     time.Time    `json:"created"`
	State         CommandState `json:"state"`
	Reason        string       `json:"reason,omitempty"`
}

// ListCommands returns commands, newest first, for one policy version or for all if policy is 0. A limit of 0 is unlimited.
func (c *Client) ListCommands(ctx context.Context, policy int64, limit int) ([]Command, error) {
	return store.QueryStructs[Command](ctx, c.Store.DB, `SELECT commands.id, label, op, author, coalesce(policy, 0), created, commands.state, reason
		FROM commands JOIN ledgers ON ledgers.id = ledger WHERE $1::bigint = 0 OR policy = $1 ORDER BY n DESC LIMIT nullif($2::bigint, 0)`, policy, limit)
}
