package uplink

import (
	"io"
	"log/slog"
	"net/http"
	"testing"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/fleetsim"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startMockHub(t *testing.T) *fleetsim.Hub {
	t.Helper()
	h, err := fleetsim.StartHub()
	requireNoError(t, err)
	t.Cleanup(h.Close)
	return h
}

// openUplink opens the ledger in dataDirectory until the test ends.
func openUplink(t *testing.T, h *fleetsim.Hub, dataDirectory string) *Uplink {
	t.Helper()
	u, err := New(gatetest.OpenServices(t, dataDirectory, ledger.Options{}, ""),
		Options{URL: h.URL, Token: h.Token, Transport: h.Client().Transport, Logger: slog.New(slog.DiscardHandler)})
	requireNoError(t, err)
	return u
}

func requireRecordCount(t *testing.T, u *Uplink, recordType chain.Type, expected int) {
	t.Helper()
	actual := 0
	requireNoError(t, u.ledger.View(func(r *ledger.Reader) error {
		for _, line := range r.ScanLines(1, u.ledger.Size(), ledger.Ascending) {
			if chain.Type(chain.ExtractField(line, "type")) == recordType {
				actual++
			}
		}
		return nil
	}))
	if actual != expected {
		t.Fatalf("the ledger has %d %s records, expected %d", actual, recordType, expected)
	}
}

func TestConnectivityIsRecordedOncePerOutage(t *testing.T) {
	u := openUplink(t, startMockHub(t), t.TempDir())
	u.recordConnectivity(t.Context(), "poll", io.EOF)
	requireRecordCount(t, u, chain.HubDown, 0)
	for _, loop := range []string{"poll", "upload"} {
		u.recordConnectivity(t.Context(), loop, &fleet.StatusError{Status: http.StatusUnauthorized})
	}
	requireRecordCount(t, u, chain.HubDown, 1)
	u.recordConnectivity(t.Context(), "poll", nil)
	requireRecordCount(t, u, chain.HubUp, 0)
	u.recordConnectivity(t.Context(), "upload", nil)
	requireRecordCount(t, u, chain.HubUp, 1)
}
