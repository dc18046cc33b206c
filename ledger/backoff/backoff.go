// Package backoff computes and waits for the exponentially growing delays between retries.
package backoff

import (
	"context"
	"iter"
	"math/rand/v2"
	"time"
)

// Policy is a delay that starts at Min and doubles with each retry, up to Max. Retries are indexed from 0.
type Policy struct{ Min, Max time.Duration }

// ComputeDelay returns the delay before a retry without jitter, for callers that must be deterministic.
func (p Policy) ComputeDelay(retryIndex int) time.Duration {
	retryIndex = max(retryIndex, 0)
	if p.Min <= p.Max>>retryIndex {
		return p.Min << retryIndex
	}
	return p.Max
}

// ComputeJitteredDelay shortens ComputeDelay randomly by up to half, but not below Min, so that clients that failed
// together do not retry together.
func (p Policy) ComputeJitteredDelay(retryIndex int) time.Duration {
	delay := p.ComputeDelay(retryIndex)
	return delay - rand.N(max(min(delay/2, delay-p.Min), 0)+1)
}

// Wait sleeps for the jittered delay before a retry, or until ctx is done.
func (p Policy) Wait(ctx context.Context, retryIndex int) {
	Sleep(ctx, p.ComputeJitteredDelay(retryIndex))
}

// Sleep blocks for delay, or until ctx is done.
func Sleep(ctx context.Context, delay time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
}

// Attempts yields 0 immediately, and each further attempt index after Wait. It ends when ctx is done.
func (p Policy) Attempts(ctx context.Context) iter.Seq[int] {
	return func(yield func(int) bool) {
		for index := 0; yield(index); index++ {
			p.Wait(ctx, index)
			if ctx.Err() != nil {
				return
			}
		}
	}
}
