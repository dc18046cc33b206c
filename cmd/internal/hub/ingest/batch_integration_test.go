//go:build integration

package ingest_test

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"testing"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
	"github.com/outseal/outseal/ledger/chain"
)

func requireStatus(t *testing.T, err error, expected int) {
	t.Helper()
	if statusErr, ok := errors.AsType[*fleet.StatusError](err); !ok || statusErr.Status != expected {
		t.Fatalf("error = %v, expected status %d", err, expected)
	}
}

func TestIngestStoresOnlyVerifiedBatchesOnce(t *testing.T) {
	h := hubtest.Start(t)
	sidecar := h.JoinSidecar(t)
	valid, err := sidecar.BuildBatch(sidecar.GenerateMailRecords(2))
	hubtest.RequireNoError(t, err)
	forged := *valid
	forged.Lines = slices.Clone(valid.Lines)
	forged.Lines[5] = bytes.Replace(forged.Lines[5], []byte("smtp"), []byte("http"), 1)
	for range 2 {
		_, err = sidecar.Client.UploadBatch(t.Context(), sidecar.Version, &forged)
		requireStatus(t, err, http.StatusUnprocessableEntity)
	}
	hubtest.RequireRows(t, h.Store, `SELECT type FROM records ORDER BY n`, "HUB_ENROLLED", "HUB_LEDGER_JOINED", "HUB_BATCH_REFUSED")

	response, err := sidecar.Client.UploadBatch(t.Context(), sidecar.Version, valid)
	hubtest.RequireNoError(t, err)
	_, err = chain.OpenCosignature([]byte(valid.Checkpoint+response.Cosignature), h.Token.HubKey)
	hubtest.RequireNoError(t, err)
	_, err = sidecar.Client.UploadBatch(t.Context(), sidecar.Version, valid)
	requireStatus(t, err, http.StatusConflict)
	hubtest.RequireRows(t, h.Store, `SELECT state || seqs::text FROM messages ORDER BY seqs`, "sent{1,2,3}", "sent{4,5,6}")
	hubtest.RequireRows(t, h.Store, `SELECT refused FROM ledgers WHERE id > 0`, "")
}
