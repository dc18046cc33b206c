package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// microsPerTick follows from USER_HZ, which is 100 on Linux.
const microsPerTick = 10_000

// resourceMonitor tracks a server's processes through /proc, and the size of its directory. The zero value tracks nothing.
type resourceMonitor struct {
	pid int
	dir string

	// accumulated counts from the end of the warm-up, and peakBytes from the start.
	accumulated, lastSample resourceTotals
	peakBytes               float64
}

type resourceTotals struct{ cpuMicros, diskBytes float64 }

func (m *resourceMonitor) resetBaseline() { m.lastSample = m.readTotals() }

// startRound excludes the usage of other targets that share this process. A separate server process is also charged for work
// between rounds, such as compaction.
func (m *resourceMonitor) startRound() {
	if m.pid == os.Getpid() {
		m.resetBaseline()
	}
}

// waitUntilIdle excludes a target's deferred work, such as compaction, from the next target's round.
func (m *resourceMonitor) waitUntilIdle() {
	for start, last := time.Now(), m.readTotals(); time.Since(start) < progressTimeout; {
		time.Sleep(200 * time.Millisecond)
		current := m.readTotals()
		if current.cpuMicros-last.cpuMicros <= 2*microsPerTick {
			return
		}
		last = current
	}
}

func (m *resourceMonitor) finishRound() {
	current := m.readTotals()
	m.accumulated.cpuMicros += current.cpuMicros - m.lastSample.cpuMicros
	m.accumulated.diskBytes += current.diskBytes - m.lastSample.diskBytes
	m.lastSample = current
	m.sampleMemory()
}

func (m *resourceMonitor) readTotals() (t resourceTotals) {
	for _, pid := range m.listProcesses() {
		// Fields 14 to 17 in proc(5): CPU times of the process and of its exited children.
		if fields := readProcStat(pid); len(fields) > 14 {
			for _, ticks := range fields[11:15] {
				t.cpuMicros += parseNumber(ticks) * microsPerTick
			}
		}
	}
	_ = filepath.Walk(m.dir, func(_ string, info fs.FileInfo, err error) error { // The server may delete files during the walk.
		if err == nil && info.Mode().IsRegular() {
			t.diskBytes += float64(info.Size())
		}
		return nil
	})
	return t
}

// sampleMemory records the peak RSS of a single process. Multiple processes share pages, so for them it records the current
// sum of their proportional set sizes.
func (m *resourceMonitor) sampleMemory() {
	if m.pid == os.Getpid() {
		return // The benchmark's own memory would dominate the sample.
	}
	pids, file, key := m.listProcesses(), "smaps_rollup", "Pss"
	if len(pids) == 1 {
		file, key = "status", "VmHWM"
	}
	var kibibytes float64
	for _, pid := range pids {
		kibibytes += readProcValue(pid, file, key)
	}
	m.peakBytes = max(m.peakBytes, kibibytes*1024)
}

func (m *resourceMonitor) listProcesses() []int {
	switch m.pid {
	case 0:
		return nil
	case os.Getpid():
		return []int{m.pid} // The benchmark's child processes are other targets.
	}
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid := int(parseNumber(entry.Name()))
		if fields := readProcStat(pid); len(fields) > 1 {
			parent := int(parseNumber(fields[1]))
			children[parent] = append(children[parent], pid)
		}
	}
	pids := []int{m.pid}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, children[pids[i]]...)
	}
	return pids
}

// readProcStat returns the fields after the command name, starting at field 3.
func readProcStat(pid int) []string {
	line := readProcFile(pid, "stat")
	return strings.Fields(line[strings.LastIndexByte(line, ')')+1:])
}

func readProcValue(pid int, file, key string) float64 {
	_, rest, _ := strings.Cut(readProcFile(pid, file), "\n"+key+":")
	value, _, _ := strings.Cut(rest, "\n")
	return parseNumber(strings.TrimSuffix(value, "kB"))
}

// readProcFile returns "" for a process that has exited.
func readProcFile(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

func parseNumber(text string) float64 {
	n, _ := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	return float64(n)
}
