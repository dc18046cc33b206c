// Package hubtest starts a hub with its own PostgreSQL server for tests.
package hubtest

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/fleetsim"
	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/hub/ingest"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/cmd/internal/peer"
	"github.com/outseal/outseal/egress"
)

// Hub is a hub replica on loopback.
type Hub struct {
	Store *store.Store
	URL   string
	Token fleet.Token
}

// Operator is the author of a test's actions.
var Operator = egress.Reviewer{Name: "operator", Source: "test"}

// RequireNoError ends the test unless err is nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// StartDatabase returns the URL of an empty database that stops when the test ends.
func StartDatabase(t testing.TB) string {
	t.Helper()
	db, err := peer.StartPostgres(t.Context())
	RequireNoError(t, err)
	t.Cleanup(func() { RequireNoError(t, db.Stop()) })
	return db.URL
}

// OpenStore opens a store that closes when the test ends.
func OpenStore(t testing.TB, url string) *store.Store {
	t.Helper()
	db, err := store.Open(t.Context(), url, slog.New(slog.DiscardHandler))
	RequireNoError(t, err)
	t.Cleanup(db.Close)
	return db
}

// Start serves a new database that has one enrolment token, called "test".
func Start(t testing.TB) *Hub {
	t.Helper()
	h := &Hub{Store: OpenStore(t, StartDatabase(t))}
	server := httptest.NewServer(hub.NewHandler(h.Store, http.NotFoundHandler()))
	t.Cleanup(server.Close)
	token, err := ingest.CreateEnrolmentToken(t.Context(), h.Store, "test", Operator)
	RequireNoError(t, err)
	h.URL, h.Token = server.URL, token
	return h
}

// JoinSidecar registers a simulated sidecar with an empty ledger.
func (h *Hub) JoinSidecar(t testing.TB) *fleetsim.Sidecar {
	t.Helper()
	sidecar, err := fleetsim.Join(t.Context(), h.URL, h.Token, &http.Transport{})
	RequireNoError(t, err)
	return sidecar
}

// RequireRows ends the test unless the single text column that sql selects has the expected values.
func RequireRows(t testing.TB, db *store.Store, sql string, expected ...string) {
	t.Helper()
	actual, err := store.QueryColumn[string](t.Context(), db.DB, sql)
	RequireNoError(t, err)
	if !slices.Equal(actual, expected) {
		t.Fatalf("%s returned %q, expected %q", sql, actual, expected)
	}
}
