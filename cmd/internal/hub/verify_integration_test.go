//go:build integration

package hub_test

import (
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
)

func TestVerifyDetectsEditedRecord(t *testing.T) {
	h := hubtest.Start(t)
	sidecar, service := h.JoinSidecar(t), hub.NewService(h.Store)
	hubtest.RequireNoError(t, sidecar.UploadRecords(t.Context(), sidecar.GenerateMailRecords(2)))
	signedList, err := service.Fleet.SignLedgerList(t.Context())
	hubtest.RequireNoError(t, err)
	if report, err := service.Fleet.Verify(t.Context(), h.Token.HubKey, signedList); err != nil || !report.OK || report.LedgerCount != 2 {
		t.Fatalf("report = %+v, error = %v, expected 2 valid ledgers", report, err)
	}
	_, err = h.Store.DB.Exec(t.Context(), `ALTER TABLE records DISABLE TRIGGER append_only;
		UPDATE records SET line = convert_to(replace(convert_from(line, 'UTF8'), 'smtp', 'http'), 'UTF8') WHERE ledger = 1 AND seq = 6`)
	hubtest.RequireNoError(t, err)
	if report, err := service.Fleet.Verify(t.Context(), h.Token.HubKey); err != nil || report.OK || !strings.HasPrefix(report.Errors[0], "test/1: ") {
		t.Errorf("report = %+v, error = %v, expected a failure of test/1", report, err)
	}
}
