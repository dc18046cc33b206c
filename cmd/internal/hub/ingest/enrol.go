package ingest

import (
	"context"
	"fmt"
	"net/http"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/proxy/agentauth"
)

// CreateEnrolmentToken returns a token that any number of sidecars can join with.
func CreateEnrolmentToken(ctx context.Context, db *store.Store, name string, by egress.Reviewer) (fleet.Token, error) {
	if err := egress.ValidateName(name); err != nil {
		return fleet.Token{}, err
	}
	secret, digest := agentauth.NewToken()
	return fleet.Token{Secret: secret, HubKey: db.PublicKey}, db.RunTransaction(ctx, func(t *store.Tx) error {
		result, err := t.Exec(ctx, `INSERT INTO enrolments (token_sha256, name) VALUES ($1, $2) ON CONFLICT DO NOTHING`, digest[:], name)
		if err == nil && result.RowsAffected() == 0 {
			err = fmt.Errorf("%s has a token already\nhint: give another name, or run `outseal hub revoke %[1]s` first", name)
		}
		r := store.NewOperatorRecord(by, store.Enrolled)
		r.Host = name
		t.AddRecord(r, "")
		return err
	})
}

// RevokeEnrolmentToken revokes the token called name. Records replicated with it are retained.
func RevokeEnrolmentToken(ctx context.Context, db *store.Store, name string, by egress.Reviewer) error {
	return db.RunTransaction(ctx, func(t *store.Tx) error {
		revoked, err := t.Exec(ctx, `UPDATE enrolments SET revoked = now() WHERE name = $1 AND revoked IS NULL`, name)
		if err != nil {
			return err
		}
		if revoked.RowsAffected() == 0 {
			names, _ := store.QueryColumn[string](ctx, t, `SELECT name FROM enrolments WHERE revoked IS NULL ORDER BY name LIMIT 20`) // The list is only a hint.
			return fmt.Errorf("no token is enrolled as %q; those in force include %v", name, names)
		}
		r := store.NewOperatorRecord(by, store.Revoked)
		r.Host = name
		t.AddRecord(r, "")
		return t.NotifyTopic(store.BroadcastTopic)
	})
}

// sidecarCredentials holds the credentials in a sidecar's request.
type sidecarCredentials struct {
	tokenDigest, secretDigest chain.Digest
	// ledgerID is 0 in a join request.
	ledgerID int64
}

// authenticateSidecar verifies c and returns the enrolment name of its token.
func (h *Handler) authenticateSidecar(ctx context.Context, c sidecarCredentials) (name string, err error) {
	found, err := store.QueryStructs[struct {
		Name       string
		OwnsLedger bool
	}](ctx, h.Store.DB, `SELECT name, EXISTS (SELECT FROM ledgers WHERE id = $2 AND secret_sha256 = $3)
		FROM enrolments WHERE token_sha256 = $1 AND revoked IS NULL`, c.tokenDigest[:], c.ledgerID, c.secretDigest[:])
	switch {
	case err != nil:
		return "", err
	case len(found) == 0:
		return "", newStatusError(http.StatusUnauthorized, "the token is unknown or revoked; `outseal hub enroll` makes one")
	case c.ledgerID != 0 && !found[0].OwnsLedger:
		return "", errLedgerForbidden
	}
	return found[0].Name, nil
}

var errLedgerForbidden = newStatusError(http.StatusForbidden, "that ledger is not yours")
