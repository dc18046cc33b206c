//go:build integration

package store_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/ledger/chain"
)

func TestTransactionAppendsRecordsOnlyOnCommit(t *testing.T) {
	db := hubtest.OpenStore(t, hubtest.StartDatabase(t))
	errRollback := errors.New("rollback")
	for _, expected := range []error{errRollback, nil} {
		if err := db.RunTransaction(t.Context(), func(tx *store.Tx) error {
			tx.AddRecord(chain.Record{Type: store.Enrolled}, fmt.Sprint("error: ", expected))
			return expected
		}); !errors.Is(err, expected) {
			t.Fatalf("error = %v, expected %v", err, expected)
		}
	}
	hubtest.RequireRows(t, db, `SELECT seq || ' ' || type FROM records`, "1 HUB_ENROLLED")
	hubtest.RequireRows(t, db, `SELECT convert_from(note, 'UTF8') FROM notes`, "error: <nil>")
	if _, err := db.DB.Exec(t.Context(), `DELETE FROM records`); err == nil {
		t.Error("the append-only records table accepted a DELETE")
	}
}
