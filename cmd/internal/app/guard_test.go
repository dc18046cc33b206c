package app

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger"
)

func TestPanicsInTasksAndHandlersAreRecorded(t *testing.T) {
	services := gatetest.OpenServices(t, t.TempDir(), ledger.Options{}, "internal_domains: [corp.example]")
	a := &App{eventRecorder: services.Events}
	sizeBefore, runCount := services.Ledger.Size(), 0
	a.restartOnPanic(t.Context(), "background", func(context.Context) {
		runCount++
		if runCount == 1 {
			panic("task")
		}
	})
	server := httptest.NewServer(a.wrapHandlerWithRecovery("api", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("handler") })))
	defer server.Close()
	if response, err := server.Client().Get(server.URL); err == nil {
		response.Body.Close()
		t.Errorf("status is %d, expected an aborted response", response.StatusCode)
	}
	if recordCount := services.Ledger.Size() - sizeBefore; runCount != 2 || recordCount != 2 {
		t.Errorf("%d runs and %d records, expected 2 of each", runCount, recordCount)
	}
}
