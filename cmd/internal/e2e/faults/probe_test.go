package faults

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

// Environment variables that inject faults into a server process.
const (
	// syncFailureVariable names a file. While it exists, every sync of the ledger fails.
	syncFailureVariable = "TEST_FAIL_SYNCS_WHILE"
	// memoryLimitVariable sets RLIMIT_DATA in bytes.
	memoryLimitVariable = "TEST_MEMORY_CAP"
)

func init() {
	if os.Getenv(testenv.RunMainVariable) == "" {
		return
	}
	if trigger := os.Getenv(syncFailureVariable); trigger != "" {
		vfs.Default = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
				if _, err := os.Stat(trigger); err == nil {
					return syscall.EIO
				}
			}
			return nil
		}))
	}
	if limit, err := strconv.ParseUint(os.Getenv(memoryLimitVariable), 10, 64); err == nil {
		if err := syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: limit, Max: limit}); err != nil {
			panic(err)
		}
	}
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR2)
	go func() {
		for range asked {
			fmt.Fprintln(os.Stderr, "\nstats:", measureProcessStats())
		}
	}()
}

// processStats is a process's resource usage. Descriptors and resident memory are zero without /proc.
type processStats struct{ goroutineCount, descriptorCount, heapMB, residentMB, peakMB int }

const processStatsFormat = "%d goroutines, %d descriptors, %d MB live heap, %d MB resident, %d MB at the peak"

func (s processStats) String() string {
	return fmt.Sprintf(processStatsFormat, s.goroutineCount, s.descriptorCount, s.heapMB, s.residentMB, s.peakMB)
}

func measureProcessStats() processStats {
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC() // The second collection empties each sync.Pool.
	runtime.ReadMemStats(&memory)
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	// Pebble keeps up to 1,000 tables open, and the table count grows with the ledger's size.
	descriptors = slices.DeleteFunc(descriptors, func(link string) bool {
		target, _ := os.Readlink(link)
		return strings.HasSuffix(target, ".sst")
	})
	status, _ := os.ReadFile("/proc/self/status")
	megabytes := func(key string) (n int) {
		_, rest, _ := strings.Cut(string(status), key)
		_, _ = fmt.Sscan(rest, &n)
		return n >> 10
	}
	return processStats{runtime.NumGoroutine(), len(descriptors), int(memory.HeapAlloc >> 20), megabytes("VmRSS:"), megabytes("VmHWM:")}
}

var processStatsPattern = regexp.MustCompile(`^[^\n]*peak\n`)

// getProcessStats signals the server process and parses the statistics that it logs.
func getProcessStats(s *testenv.Server) (v processStats) {
	s.T.Helper()
	seen, line := len(s.Log.String()), ""
	testenv.RequireNoError(s.T, s.Process.Process.Signal(syscall.SIGUSR2))
	testenv.WaitUntil(s.T, "the server has measured itself", func() bool {
		_, line, _ = strings.Cut(s.Log.String()[seen:], "stats: ")
		return processStatsPattern.MatchString(line)
	})
	_, err := fmt.Sscanf(line, processStatsFormat, &v.goroutineCount, &v.descriptorCount, &v.heapMB, &v.residentMB, &v.peakMB)
	testenv.RequireNoError(s.T, err)
	return v
}
