package app

import (
	"context"
	"net/http"
	"time"

	"github.com/outseal/outseal/ledger/backoff"
	"github.com/outseal/outseal/ledger/panics"
)

var restartBackoff = backoff.Policy{Min: time.Second, Max: 5 * time.Minute}

// catchPanic is event.Recorder.RunGuarded, except that a hub, which has no ledger, only logs the panic.
func (a *App) catchPanic(task string, fn func() error) error {
	if a.eventRecorder != nil {
		return a.eventRecorder.RunGuarded(task, fn)
	}
	err := panics.Catch(fn)
	if caught, ok := err.(*panics.Error); ok { //nolint:errorlint // Catch does not wrap it.
		a.logger.Error("recovered from a panic", "task", task, "error", caught.Summary, "stack", caught.Stack)
	}
	return err
}

// restartOnPanic runs work until it returns or ctx ends.
func (a *App) restartOnPanic(ctx context.Context, task string, work func(context.Context)) {
	run := func() error {
		work(ctx)
		return nil
	}
	for range restartBackoff.Attempts(ctx) {
		if a.catchPanic(task, run) == nil {
			return
		}
	}
}

// wrapHandlerWithRecovery replaces the recovery of net/http, which logs the panic's value
// and records nothing. It aborts the response, which may be partly written.
func (a *App) wrapHandlerWithRecovery(task string, handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if a.catchPanic(task, func() error {
			handler.ServeHTTP(w, r)
			return nil
		}) != nil {
			panic(http.ErrAbortHandler)
		}
	})
}
