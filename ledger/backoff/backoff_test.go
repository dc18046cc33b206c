package backoff

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelayDoublesWithinBounds(t *testing.T) {
	policy := Policy{Min: time.Second, Max: 5 * time.Second}
	for retryIndex, seconds := range map[int]time.Duration{-1: 1, 0: 1, 1: 2, 2: 4, 3: 5, 40: 5, 64: 5, math.MaxInt: 5} {
		expected, jitteredDelays := seconds*time.Second, map[time.Duration]bool{}
		if actual := policy.ComputeDelay(retryIndex); actual != expected {
			t.Errorf("ComputeDelay(%d) = %v, expected %v", retryIndex, actual, expected)
		}
		for range 100 {
			actual := policy.ComputeJitteredDelay(retryIndex)
			jitteredDelays[actual] = true
			if actual < max(expected/2, policy.Min) || actual > expected {
				t.Fatalf("ComputeJitteredDelay(%d) = %v, out of range for %v", retryIndex, actual, expected)
			}
		}
		if expected > policy.Min && len(jitteredDelays) == 1 {
			t.Errorf("retry %d has no jitter", retryIndex)
		}
	}
}

func TestAttemptsEndWhenContextIsDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 2500 * time.Millisecond
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		start, attemptCount := time.Now(), 0
		for index := range (Policy{Min: time.Second, Max: time.Second}).Attempts(ctx) {
			attemptCount++
			if elapsed := time.Since(start); elapsed != time.Duration(index)*time.Second {
				t.Errorf("attempt %d began after %v", index, elapsed)
			}
		}
		if attemptCount != 3 || time.Since(start) != timeout {
			t.Errorf("%d attempts in %v, expected 3 in %v", attemptCount, time.Since(start), timeout)
		}
	})
}
