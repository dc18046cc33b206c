//go:build integration

package hub

import (
	"encoding/json"
	"errors"
	"log/slog"
	"testing"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/cmd/internal/peer"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

func TestEraseHonorsLegalHoldsOfRetiredLedger(t *testing.T) {
	const address = "sam@client.example"
	ctx := t.Context()
	requireSuccess := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	postgres, err := peer.StartPostgres(ctx)
	requireSuccess(err)
	t.Cleanup(func() { requireSuccess(postgres.Stop()) })
	db, err := store.Open(ctx, postgres.URL, slog.New(slog.DiscardHandler))
	requireSuccess(err)
	defer db.Close()
	execSQL := func(sql string, args ...any) {
		t.Helper()
		_, err := db.DB.Exec(ctx, sql, args...)
		requireSuccess(err)
	}
	execSQL(`INSERT INTO ledgers (id, label, origin, first_key, key, state) VALUES (1, 'a', 'a', '', '', 'retired')`)
	term, messages := db.IndexSecret.HashRecipient(address), []uuid.UUID{ledger.NewID(), ledger.NewID()}
	for _, id := range messages {
		execSQL(`INSERT INTO messages VALUES ($1, 1, 'sent', 'support', '{}', false, false, '{}', $2)`, id, []int64{term})
		execSQL(`INSERT INTO terms VALUES ($1, $2)`, term, id)
	}

	messageHold, ledgerHold := ledger.NewID(), ledger.NewID()
	for index, step := range []struct {
		records       []chain.Record
		expectedCount int
	}{
		{[]chain.Record{{ID: messageHold, Type: chain.LegalHoldPlaced, Ref: messages[0]}, {ID: ledgerHold, Type: chain.LegalHoldPlaced}}, 2},
		{[]chain.Record{{Type: chain.LegalHoldLifted, Ref: ledgerHold}}, 1},
		{[]chain.Record{{Type: chain.LegalHoldLifted, Ref: messageHold}}, 0},
	} {
		for _, record := range step.records {
			record.Version = chain.Version
			line, err := json.Marshal(&record)
			requireSuccess(err)
			execSQL(`INSERT INTO records (ledger, seq, type, agent, line) SELECT 1, count(*) + 1, $1, '', $2 FROM records WHERE ledger = 1`, record.Type, line)
		}
		_, _, eraseErr := NewService(db).Erase(ctx, retention.ErasureRequest{Address: address, Reviewer: egress.Reviewer{Name: "ann"}})
		var indexedCount int
		requireSuccess(db.DB.QueryRow(ctx, `SELECT count(*) FROM terms WHERE term = $1`, term).Scan(&indexedCount))
		if indexedCount != step.expectedCount || errors.Is(eraseErr, errLegalHold) != (step.expectedCount > 0) {
			t.Errorf("step %d: %d messages are indexed, expected %d; Erase returned %v", index, indexedCount, step.expectedCount, eraseErr)
		}
	}
}
