package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// progressTimeout is the maximum duration for which a target may make no progress, or stay busy after a round.
const progressTimeout = 2 * time.Minute

// trial is one run of a scenario.
type trial struct {
	options
	scenario
	pki           *testPKI
	mailTemplates []messageTemplate
	cleanups      []func() error
	// isProfiled is set once a target has claimed the profile prefix.
	isProfiled bool
}

// benchTarget is a running system under test.
type benchTarget struct {
	name string
	dial func() (client, error)
	// receivedCount counts the messages that reached the upstream. It is nil without an upstream.
	receivedCount *atomic.Int64
	monitor       *resourceMonitor
}

type targetStarter func(context.Context, *trial) (benchTarget, error)

// withBinary returns a starter for the same target that uses another build of Outseal.
func (start targetStarter) withBinary(binary string) targetStarter {
	return func(ctx context.Context, t *trial) (benchTarget, error) {
		defer func(original string) { t.Outseal = original }(t.Outseal)
		t.Outseal = binary
		s, err := start(ctx, t)
		s.name = filepath.Base(binary)
		return s, err
	}
}

// client is one connection. sendMessage returns once a new message is acknowledged.
type client interface {
	sendMessage() error
	Close() error
}

// funcClient is a client that needs no connection.
type funcClient func() error

func (send funcClient) dial() (client, error) { return send, nil }
func (send funcClient) sendMessage() error    { return send() }
func (funcClient) Close() error               { return nil }

type roundResult struct {
	rate      float64
	latencies []time.Duration
}

func (t *trial) addCleanup(stop func() error) { t.cleanups = append(t.cleanups, stop) }

func (t *trial) runCleanups() (err error) {
	for _, stop := range slices.Backward(t.cleanups) {
		err = errors.Join(err, stop())
	}
	return err
}

func (t *trial) runRounds(ctx context.Context) (results []targetResult, err error) {
	defer func() { err = errors.Join(err, t.runCleanups()) }()
	if t.needsSeededLedger {
		if err := t.seedLedger(ctx); err != nil {
			return nil, fmt.Errorf("seeding %s: %w", t.Data, err)
		}
	}
	starters := t.starters
	if t.Alone {
		starters = starters[:1]
	}
	for _, binary := range t.Against {
		starters = append(slices.Clip(starters), starters[0].withBinary(binary))
	}
	targets := make([]benchTarget, len(starters))
	for i, start := range starters {
		if targets[i], err = start(ctx, t); err != nil {
			return nil, err
		}
		if _, err := targets[i].runRound(ctx, t.workload, t.Duration/4); err != nil {
			return nil, fmt.Errorf("%s: %w", targets[i].name, err)
		}
		targets[i].monitor.waitUntilIdle()
		targets[i].monitor.resetBaseline()
	}
	rounds := make([][]roundResult, len(targets))
	for n := range t.Rounds {
		for offset := range targets {
			// Rotate the target that runs first.
			i := (n + offset) % len(targets)
			targets[i].monitor.startRound()
			r, err := targets[i].runRound(ctx, t.workload, t.Duration)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", targets[i].name, err)
			}
			rounds[i] = append(rounds[i], r)
			targets[i].monitor.waitUntilIdle()
			targets[i].monitor.finishRound()
		}
	}
	for i, s := range targets {
		results = append(results, summarizeRounds(t.name, s, rounds[i], rounds[0]))
	}
	return results, nil
}

// runRound sends on every connection for duration. The elapsed time is measured from the first connect until the upstream
// has every message.
func (t benchTarget) runRound(ctx context.Context, l workload, duration time.Duration) (roundResult, error) {
	var startedCount atomic.Int64
	latencies := make([][]time.Duration, l.connectionCount)
	start := time.Now()
	clients, groupCtx := errgroup.WithContext(ctx)
	shouldSend := func() bool {
		n := int(startedCount.Add(1))
		return groupCtx.Err() == nil && (l.maxMessages == 0 || n <= l.maxMessages) && (n <= l.connectionCount || time.Since(start) < duration)
	}
	for i := range latencies {
		clients.Go(func() (err error) {
			latencies[i], err = t.sendWhile(shouldSend, l.reconnectPerMessage)
			return err
		})
	}
	if err := errors.Join(clients.Wait(), ctx.Err()); err != nil {
		return roundResult{}, err
	}
	allLatencies := slices.Concat(latencies...)
	err := t.waitForDelivery(ctx, int64(len(allLatencies)))
	return roundResult{float64(len(allLatencies)) / time.Since(start).Seconds(), allLatencies}, err
}

func (t benchTarget) sendWhile(shouldSend func() bool, reconnect bool) (latencies []time.Duration, err error) {
	var c client = funcClient(t.sendOnNewConnection)
	if !reconnect {
		if c, err = t.dial(); err != nil {
			return nil, err
		}
	}
	for err == nil && shouldSend() {
		start := time.Now()
		err = c.sendMessage()
		latencies = append(latencies, time.Since(start))
	}
	return latencies, errors.Join(err, c.Close())
}

// sendOnNewConnection connects, sends one message and disconnects.
func (t benchTarget) sendOnNewConnection() error {
	c, err := t.dial()
	if err != nil {
		return err
	}
	return errors.Join(c.sendMessage(), c.Close())
}

// waitForDelivery waits until the upstream has exactly sentCount messages, and resets receivedCount.
func (t benchTarget) waitForDelivery(ctx context.Context, sentCount int64) error {
	if t.receivedCount == nil {
		return nil
	}
	lastCount, lastProgress := int64(0), time.Now()
	for ; t.receivedCount.Load() < sentCount && time.Since(lastProgress) < progressTimeout && ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if n := t.receivedCount.Load(); n != lastCount {
			lastCount, lastProgress = n, time.Now()
		}
	}
	if receivedCount := t.receivedCount.Swap(0); receivedCount != sentCount {
		return fmt.Errorf("%d messages were accepted, but the upstream received %d", sentCount, receivedCount)
	}
	return nil
}
