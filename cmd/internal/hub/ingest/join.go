package ingest

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/ledger/chain"
)

// maxLedgerVersions bounds the forks of one ledger, each of which is stored in full.
const maxLedgerVersions = 16

type versionRow struct {
	ID                  int64
	Size                uint64
	Peaks, SecretDigest []byte
}

func listVersions(ctx context.Context, q store.Querier, c sidecarCredentials, origin string) (versions []fleet.LedgerVersion, err error) {
	rows, err := store.QueryStructs[versionRow](ctx, q, `SELECT id, size, peaks, secret_sha256 FROM ledgers WHERE origin = $1 ORDER BY id`, origin)
	for _, v := range rows {
		if !slices.Equal(v.SecretDigest, c.secretDigest[:]) {
			return nil, errLedgerForbidden
		}
		versions = append(versions, fleet.LedgerVersion{ID: v.ID, Checkpoint: store.BuildCheckpoint(origin, v.Size, v.Peaks)})
	}
	return versions, err
}

// handleJoin trusts a ledger's key and secret on the first use of its origin.
func (h *Handler) handleJoin(ctx context.Context, c sidecarCredentials, name string, request fleet.JoinRequest) (w fleet.JoinResponse, err error) {
	head, err := chain.OpenCheckpoint([]byte(request.Checkpoint), request.Key)
	if err != nil {
		return w, newStatusError(http.StatusBadRequest, "%v", err)
	}
	if head.Origin != store.SanitizeText(head.Origin, store.MaxNameBytes) || request.Key != store.SanitizeText(request.Key, 2*store.MaxNameBytes) {
		return w, newStatusError(http.StatusBadRequest, "the ledger's name or key is too long")
	}
	// An empty version matches any history, so a retried join adds no second version.
	needsVersion := func() bool {
		return err == nil && (len(w.Versions) == 0 || request.HasDiverged && w.Versions[len(w.Versions)-1].Size > 0)
	}
	w.IndexSecret = h.Store.IndexSecret
	w.Versions, err = listVersions(ctx, h.Store.DB, c, head.Origin)
	if !needsVersion() {
		return w, err
	}
	err = h.Store.RunWithFleetLock(ctx, func(t *store.Tx) error {
		w.Versions, err = listVersions(ctx, t, c, head.Origin)
		if !needsVersion() {
			return err
		}
		id, err := addVersion(t, c, name, request, head, w.Versions)
		w.Versions = append(w.Versions, fleet.LedgerVersion{ID: id, Checkpoint: store.BuildCheckpoint(head.Origin, 0, nil)})
		return err
	})
	return w, err
}

func addVersion(t *store.Tx, c sidecarCredentials, name string, request fleet.JoinRequest, head chain.Checkpoint, others []fleet.LedgerVersion) (id int64, err error) {
	if len(others) >= maxLedgerVersions {
		return 0, newStatusError(http.StatusConflict, "the ledger has %d versions here already; start from a new data directory", maxLedgerVersions)
	}
	var cause, label string
	if len(others) > 0 {
		cause = "fork"
	}
	if slices.ContainsFunc(others, func(v fleet.LedgerVersion) bool { return v.Size > head.Size }) {
		cause = "rollback"
	}
	host := fmt.Sprintf("%+.100q", request.Host)
	// A restore preserves the ledger's secret, so the secret also identifies the source of the backup.
	if err := t.QueryRow(t.Ctx, `INSERT INTO ledgers (id, label, host, origin, first_key, key, secret_sha256, diverged, elders)
		SELECT id, $1::text || '/' || id, $2, $3, $4, $4, $5, $6, ARRAY(SELECT id FROM ledgers WHERE secret_sha256 = $5)
		FROM nextval('ledgers_id_seq') AS id RETURNING id, label`,
		name, host[1:len(host)-1], head.Origin, request.Key, c.secretDigest[:], cause).Scan(&id, &label); err != nil {
		return 0, err
	}
	t.AddUnmaskedRecord(chain.Record{Type: store.LedgerJoined, Host: label}, []byte(request.Key))
	if cause != "" {
		last := others[len(others)-1]
		t.AddUnmaskedRecord(chain.Record{Type: store.LedgerDiverged, Host: label, Cause: cause}, fmt.Appendf(nil,
			"ledger %d has %d records with root %s, and its sidecar now signs %d with root %s", last.ID, last.Size, last.Root, head.Size, head.Root))
	}
	to := rpc.Target{ID: id, Label: label, Origin: head.Origin}
	if err := rpc.QueueInitialCommands(t, to); err != nil {
		return 0, err
	}
	return id, rpc.InheritCommands(t, to)
}
