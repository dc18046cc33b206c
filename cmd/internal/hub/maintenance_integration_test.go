//go:build integration

package hub_test

import (
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
)

func TestRecipientLimitSumsSidecarsAndPausesOnce(t *testing.T) {
	h := hubtest.Start(t)
	maintenance := &hub.Maintenance{Store: h.Store, StaleTimeout: time.Hour, MaxRecipients: 3, RecipientWindow: time.Hour}
	for _, expectedPauses := range [][]string{nil, {"agent: recipient limit"}} {
		sidecar := h.JoinSidecar(t)
		records := sidecar.GenerateMailRecords(3)
		for i := range records {
			records[i].Agent = "agent"
		}
		hubtest.RequireNoError(t, sidecar.UploadRecords(t.Context(), records))
		hubtest.RequireNoError(t, maintenance.RunOnce(t.Context()))
		hubtest.RequireRows(t, h.Store, `SELECT agent || ': ' || author FROM pauses`, expectedPauses...)
	}
	hubtest.RequireNoError(t, maintenance.RunOnce(t.Context()))
	hubtest.RequireRows(t, h.Store, `SELECT op || ' ' || ledger FROM commands ORDER BY ledger`, "pause 1", "pause 2")
}
