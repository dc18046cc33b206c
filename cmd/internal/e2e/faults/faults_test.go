package faults

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

var (
	killCount    = flag.Int("kills", 3, "how many times the server is killed under load")
	soakDuration = flag.Duration("soak", 2*time.Second, "how long the soak lasts")
)

func TestKillUnderLoadLosesNoMessages(t *testing.T) {
	t.Parallel()
	const agents = 8
	l, random := newLoadGenerator(t), rand.New(rand.NewPCG(1, 0))
	startsKilled := 0
	for kill := range *killCount {
		if kill%5 == 0 {
			starting := testenv.NewOutsealProcess(l.BuildServeArgs()...)
			testenv.RequireNoError(t, starting.Start())
			time.Sleep(time.Duration(random.IntN(250)) * time.Millisecond)
			testenv.RequireNoError(t, starting.Process.Kill())
			_ = starting.Wait() // The process was killed.
			startsKilled++
		}
		l.Start()
		web := l.NewProxyClient()
		var untilKill atomic.Int64
		var dead atomic.Bool
		var working sync.WaitGroup
		untilKill.Store(agents + random.Int64N(100))
		for range agents {
			working.Go(func() {
				if err := l.runWorker(web, func() bool { untilKill.Add(-1); return !dead.Load() }); !dead.Load() {
					t.Errorf("a running server rejected a request: %v", err)
				}
			})
		}
		testenv.WaitUntil(t, "the server is busy", func() bool { return untilKill.Load() <= 0 || t.Failed() })
		dead.Store(true)
		l.Kill()
		working.Wait()
		web.CloseIdleConnections()
	}
	l.Start()
	counts := l.drainAndVerify()
	t.Logf("%d kills under load and %d around a start: %d requests and messages acknowledged; %d messages sent, %d held, %d unknown",
		*killCount, startsKilled, len(l.acknowledged), counts[item.Sent], counts[item.Held], counts[item.Unknown])
}

func TestFailedSyncTerminatesProcess(t *testing.T) {
	t.Parallel()
	l, trigger := newLoadGenerator(t), filepath.Join(t.TempDir(), "fail")
	l.Env = []string{syncFailureVariable + "=" + trigger}
	l.Start()
	testenv.RequireNoError(t, l.sendRequests(10))
	l.drainAndVerify()
	sent := l.countDelivered()

	testenv.RequireNoError(t, os.WriteFile(trigger, nil, 0o600))
	if err := l.sendRequests(1); err == nil {
		t.Error("a message was acknowledged though no sync works")
	}
	testenv.WaitUntil(t, "the server has exited", func() bool { return hasExited(l.Server) })
	if code := l.SignalAndWait(0); code != 1 || l.countDelivered() != sent {
		t.Errorf("exit %d, and %d messages were sent", code, l.countDelivered()-sent)
	}
	testenv.AssertContains(t, l.Log.String(), "the ledger cannot be written", "input/output error")

	testenv.RequireNoError(t, os.Remove(trigger))
	l.Start()
	l.drainAndVerify()
}

func hasExited(s *testenv.Server) bool {
	select {
	case <-s.Exited:
		return true
	default:
		return false
	}
}

func TestSoakLeaksNoResources(t *testing.T) {
	t.Parallel()
	const (
		rounds, agents = 5, 4
		perSecond      = 40
		leastPairs     = 12
		// Tolerances for idle upstream connections and the growth of Pebble's cache.
		spareHandles, spareHeapMB, spareResidentMB = 15, 4, 64
	)
	l := newLoadGenerator(t)
	l.Start()
	pace := time.NewTicker(time.Second / perSecond)
	defer pace.Stop()
	var samples []processStats
	for round := range rounds {
		end := time.Now().Add(*soakDuration / rounds)
		// A minimum of leastPairs per round starts every route's workers, even on a slow machine.
		var pairs atomic.Int32
		var working sync.WaitGroup
		for range agents {
			web := l.NewProxyClient()
			working.Go(func() {
				// Each connection pair sends two requests, so that a leak of either is detected.
				for err := error(nil); (pairs.Add(1) <= leastPairs || time.Now().Before(end)) && err == nil; web.CloseIdleConnections() {
					left := 2
					if err = l.runWorker(web, func() bool { left--; return left >= 0 && !(<-pace.C).IsZero() }); err != nil {
						t.Error(err)
					}
				}
			})
		}
		working.Wait()
		testenv.WaitUntil(t, "the queue is empty", func() bool { return len(l.listMessages("queued,sending")) == 0 })
		samples = append(samples, getProcessStats(l.Server))
		t.Logf("after %s and %d requests: %s", *soakDuration/rounds*time.Duration(round+1), len(l.acknowledged), samples[round])
	}
	warm, last := samples[1], samples[rounds-1]
	if last.goroutineCount > warm.goroutineCount+spareHandles || last.descriptorCount > warm.descriptorCount+spareHandles ||
		last.heapMB > warm.heapMB+spareHeapMB || last.residentMB > warm.residentMB+spareResidentMB {
		t.Errorf("the server grew from\n%s to\n%s", warm, last)
	}
	if counts := l.drainAndVerify(); counts[item.Unknown] > 0 {
		t.Errorf("%d messages are unknown", counts[item.Unknown])
	}
}
