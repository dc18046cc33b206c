// Package app wires the components of a running server, for serve, the demo and tests.
package app

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/egress/event"
)

// App is a running sidecar or hub. It owns the listeners, the background tasks and the shutdown order.
type App struct {
	config *config.Config
	logger *slog.Logger
	// eventRecorder records panics. It is nil on a hub.
	eventRecorder *event.Recorder
	listeners     listenerSet
	// stopFuncs run in reverse order at shutdown.
	stopFuncs      []func(context.Context) error
	listenerErrors chan error
}

func newApp(c *config.Config, log *slog.Logger) *App {
	return &App{config: c, logger: log, listenerErrors: make(chan error, 1)}
}

// Run serves until ctx is canceled or a listener fails, then stops.
func (a *App) Run(ctx context.Context) error {
	var err error
	select {
	case <-ctx.Done():
	case err = <-a.listenerErrors:
	}
	a.logger.Info("stopping")
	return errors.Join(err, a.Stop())
}

// Stop closes the listeners, delivers queued mail within the grace period, and closes the ledger.
func (a *App) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), a.config.ShutdownGrace)
	defer cancel()
	var err error
	for _, stop := range slices.Backward(a.stopFuncs) {
		err = errors.Join(err, stop(ctx))
	}
	a.stopFuncs = nil
	return err
}

func (a *App) addStopFunc(stop func(context.Context) error) { a.stopFuncs = append(a.stopFuncs, stop) }

// addCleanup is addStopFunc for a function that takes no deadline and cannot fail.
func (a *App) addCleanup(cleanup func()) {
	a.addStopFunc(func(context.Context) error {
		cleanup()
		return nil
	})
}

// runInBackground runs work in a goroutine until the App stops. Stop waits for work to return.
func (a *App) runInBackground(work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var goroutines sync.WaitGroup
	goroutines.Go(func() { a.restartOnPanic(ctx, "background", work) })
	a.addCleanup(func() {
		cancel()
		goroutines.Wait()
	})
}

// runPeriodically runs task once per interval, and logs an error only if it differs from the previous one.
func (a *App) runPeriodically(interval time.Duration, taskName string, task func(context.Context) error) {
	a.runInBackground(func(ctx context.Context) {
		ticker := time.Tick(interval)
		for lastError := ""; ; {
			select {
			case <-ctx.Done():
				return
			case <-ticker:
			}
			if err := task(ctx); err == nil {
				lastError = ""
			} else if ctx.Err() == nil && err.Error() != lastError {
				lastError = err.Error()
				a.logger.Error(taskName+" failed", "error", err)
			}
		}
	})
}

// runNowAndPeriodically runs task immediately and then once per interval, so that a short-lived server also runs it.
func (a *App) runNowAndPeriodically(interval time.Duration, taskName string, task func(context.Context) error) {
	a.runInBackground(func(ctx context.Context) {
		for ticker := time.Tick(interval); ctx.Err() == nil; {
			if err := task(ctx); err != nil && ctx.Err() == nil {
				a.logger.Error(taskName+" failed", "error", err)
			}
			select {
			case <-ctx.Done():
			case <-ticker:
			}
		}
	})
}
