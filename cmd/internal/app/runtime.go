package app

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

// tuneRuntime sets GOMAXPROCS and GOGC unless the environment does.
var tuneRuntime = sync.OnceFunc(func() {
	// The scheduler is slow to reassign the P of a goroutine blocked in fsync, and the ledger nearly always has one.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
})

// idleCheckInterval is the time without new records after which the server counts as idle.
const idleCheckInterval = 5 * time.Second

// startIdleMemoryRelease returns free memory to the OS after startup and after each period of activity. An idle process runs
// the garbage collector too rarely to do so.
func (s *sidecar) startIdleMemoryRelease(context.Context) error {
	l := s.services.Ledger
	lastSize := l.Size()
	releasedSize := lastSize
	go debug.FreeOSMemory()
	s.app.runPeriodically(idleCheckInterval, "releasing idle memory", func(context.Context) error {
		if size := l.Size(); size != lastSize {
			lastSize = size
		} else if size != releasedSize {
			releasedSize = size
			debug.FreeOSMemory()
		}
		return nil
	})
	return nil
}
