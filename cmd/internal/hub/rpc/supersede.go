package rpc

import (
	"encoding/json"
	"fmt"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
)

// deliveryOrderSQL sorts a ledger's commands so that none releases mail before a
// later one stops it: first the votes that stop a message, then pauses and
// resumes, then the rest. The patterns cannot match within a JSON string, where
// quotes are escaped.
var deliveryOrderSQL = fmt.Sprintf(`CASE
	WHEN op = '%s' AND position('"Step":"%s"' IN input) = 0 AND position('"Step":"%s"' IN input) = 0 THEN 0
	WHEN op IN ('%s', '%s') THEN 1 ELSE 2 END, n`,
	admin.Decide.Name, approval.ActionApprove, approval.ActionResend, admin.Pause.Name, admin.Resume.Name)

func isReleaseAction(step approval.Action) bool {
	return step == approval.ActionApprove || step == approval.ActionResend
}

// pendingCommand is a command without an outcome, with its decoded input.
type pendingCommand[In any] struct {
	id    uuid.UUID
	input In
}

// listPendingCommands returns the unfinished commands of one operation, for ledgerID or, if that is 0, for all ledgers.
func listPendingCommands[In any](t *store.Tx, op admin.AnyOperation, ledgerID int64) ([]pendingCommand[In], error) {
	rows, err := store.QueryStructs[struct {
		ID    uuid.UUID
		Input []byte
	}](t.Ctx, t, `SELECT id, input FROM commands WHERE $1::bigint IN (0, ledger) AND op = $2 AND `+PendingCommandSQL+`
		AND (state = 'delivered' OR expires IS NULL OR expires > now()) ORDER BY n`, ledgerID, op.GetSpec().Name)
	commands := make([]pendingCommand[In], len(rows))
	for i, row := range rows {
		commands[i].id = row.ID
		if err := json.Unmarshal(fleet.StripSalt(row.Input), &commands[i].input); err != nil {
			return nil, fmt.Errorf("decoding the input of command %s: %w", row.ID, err)
		}
	}
	return commands, err
}

// supersedeCommands marks the undelivered commands in ids as superseded and returns their count.
func supersedeCommands(t *store.Tx, ids []uuid.UUID, reason string) (int, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	correlationIDs, err := TransitionCommands(t, CommandSuperseded, reason, `commands.id = ANY ($3) AND commands.state = 'queued'`, ids)
	if err != nil {
		return 0, err
	}
	failure, err := json.Marshal(admin.Failure{Text: reason, Kinds: []string{"refused"}})
	if err != nil {
		return 0, err
	}
	// A caller that still waits for the command receives reason as its response.
	return len(correlationIDs), t.ExecSQL(`INSERT INTO answers (asker, id, failure)
		SELECT asker, id, $2 FROM commands WHERE id = ANY ($1) AND state = $3 ON CONFLICT DO NOTHING`, ids, failure, CommandSuperseded)
}

// ResolveVoteConflicts supersedes a message's pending release votes if d stops the message, and rejects d if it is a release
// vote and a stop vote is pending. mayBeReleased is set if a release vote was already delivered, so only the sidecar has its
// outcome.
func ResolveVoteConflicts(t *store.Tx, ledgerID int64, d approval.Decision) (mayBeReleased bool, err error) {
	votes, err := listPendingCommands[approval.Decision](t, admin.Decide, ledgerID)
	if err != nil {
		return false, err
	}
	var releaseIDs []uuid.UUID
	for _, vote := range votes {
		switch earlier := vote.input; {
		case earlier.ID != d.ID || isReleaseAction(earlier.Action) == isReleaseAction(d.Action):
		case isReleaseAction(d.Action):
			return false, fmt.Errorf("%w: a %s by %s is already queued for this message", approval.ErrRefused, earlier.Action, earlier.Reviewer.Name)
		default:
			releaseIDs = append(releaseIDs, vote.id)
		}
	}
	supersededCount, err := supersedeCommands(t, releaseIDs, fmt.Sprintf("superseded by a later %s by %s", d.Action, d.Reviewer.Name))
	return supersededCount < len(releaseIDs), err
}

// supersedeResumes supersedes the undelivered resumes that pause reverses. Otherwise a sidecar would send mail between the
// resume and the pause.
func supersedeResumes(t *store.Tx, pause admin.PauseRequest) error {
	resumes, err := listPendingCommands[admin.PauseRequest](t, admin.Resume, 0)
	if err != nil {
		return err
	}
	var ids []uuid.UUID
	for _, resume := range resumes {
		if pause.Agent == "" || pause.Agent == resume.input.Agent {
			ids = append(ids, resume.id)
		}
	}
	_, err = supersedeCommands(t, ids, "superseded by a later pause by "+pause.RequestedBy.Name)
	return err
}
