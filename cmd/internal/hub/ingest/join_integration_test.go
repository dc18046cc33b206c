//go:build integration

package ingest_test

import (
	"testing"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
)

func TestForkIsStoredSeparatelyWithoutCosignature(t *testing.T) {
	h := hubtest.Start(t)
	original := h.JoinSidecar(t)
	fork := *original
	hubtest.RequireNoError(t, original.UploadRecords(t.Context(), original.GenerateMailRecords(1)))
	b, err := fork.BuildBatch(fork.GenerateMailRecords(1))
	hubtest.RequireNoError(t, err)

	// A retried join must not add another version.
	var joined fleet.JoinResponse
	for range 2 {
		joined, err = fork.Client.Join(t.Context(), fleet.JoinRequest{Key: fork.PublicKey, Checkpoint: b.Checkpoint, HasDiverged: true})
		hubtest.RequireNoError(t, err)
	}
	hubtest.RequireRows(t, h.Store, `SELECT diverged FROM ledgers WHERE id > 0 ORDER BY id`, "", "fork")
	response, err := fork.Client.UploadBatch(t.Context(), joined.Versions[1].ID, b)
	if err != nil || !response.IsDisputed || response.Cosignature != "" {
		t.Errorf("response = %+v, error = %v, expected a dispute without a cosignature", response, err)
	}
	hubtest.RequireRows(t, h.Store, `SELECT size::text FROM ledgers WHERE id > 0`, "3", "3")
}
