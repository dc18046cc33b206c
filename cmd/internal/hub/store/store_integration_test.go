//go:build integration

package store_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
	"github.com/outseal/outseal/cmd/internal/hub/store"
)

func TestOpenMigratesSchemaV1WithoutDataLoss(t *testing.T) {
	url := hubtest.StartDatabase(t)
	schema, err := os.ReadFile("schema/001.sql")
	hubtest.RequireNoError(t, err)
	conn, err := pgx.Connect(t.Context(), url)
	hubtest.RequireNoError(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), string(schema)+`
		CREATE TABLE migrations (name text PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now());
		INSERT INTO migrations (name) VALUES ('schema/001.sql');
		INSERT INTO settings VALUES ('console_url', 'https://hub.example')`)
	hubtest.RequireNoError(t, err)

	db := hubtest.OpenStore(t, url)
	migrations, err := filepath.Glob("schema/*.sql")
	hubtest.RequireNoError(t, err)
	hubtest.RequireRows(t, db, `SELECT name FROM migrations ORDER BY name`, migrations...)
	if value, err := db.LoadSetting(t.Context(), store.ConsoleURLSetting); err != nil || value != "https://hub.example" {
		t.Errorf("console URL = %q, error = %v", value, err)
	}
}

func TestConcurrentOpensShareKeys(t *testing.T) {
	url := hubtest.StartDatabase(t)
	var group errgroup.Group
	keys := make([]string, 4)
	for i := range keys {
		group.Go(func() error {
			db, err := store.Open(t.Context(), url, slog.New(slog.DiscardHandler))
			if err == nil {
				keys[i] = db.PublicKey + string(db.IndexSecret) + string(db.SignInSecret)
				db.Close()
			}
			return err
		})
	}
	hubtest.RequireNoError(t, group.Wait())
	if distinctCount := len(slices.Compact(keys)); distinctCount != 1 {
		t.Errorf("replicas loaded %d sets of keys, expected 1", distinctCount)
	}
}

func TestOpenRejectsNewerSchema(t *testing.T) {
	url := hubtest.StartDatabase(t)
	_, err := hubtest.OpenStore(t, url).DB.Exec(t.Context(), `INSERT INTO migrations (name) VALUES ('schema/999.sql')`)
	hubtest.RequireNoError(t, err)
	if _, err := store.Open(t.Context(), url, nil); err == nil || !strings.Contains(err.Error(), "newer Outseal") {
		t.Errorf("error = %v, expected one about a newer schema", err)
	}
}
