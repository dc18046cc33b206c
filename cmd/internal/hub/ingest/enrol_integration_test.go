//go:build integration

package ingest_test

import (
	"net/http"
	"testing"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
	"github.com/outseal/outseal/cmd/internal/hub/ingest"
)

func TestRequestsRequireLedgerSecretAndValidToken(t *testing.T) {
	h := hubtest.Start(t)
	sidecar, other := h.JoinSidecar(t), h.JoinSidecar(t)
	pollLedger := func(id int64) error {
		_, err := sidecar.Client.PollRequests(t.Context(), id, fleet.PollRequest{NoWait: true})
		return err
	}
	hubtest.RequireNoError(t, pollLedger(sidecar.Version))
	requireStatus(t, pollLedger(other.Version), http.StatusForbidden)
	if _, err := ingest.CreateEnrolmentToken(t.Context(), h.Store, "test", hubtest.Operator); err == nil {
		t.Error("a second token was created under one name")
	}
	hubtest.RequireNoError(t, ingest.RevokeEnrolmentToken(t.Context(), h.Store, "test", hubtest.Operator))
	requireStatus(t, pollLedger(sidecar.Version), http.StatusUnauthorized)
}
