package faults

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"uuid"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// corruptLog flips a bit in the newest log after some kills. If the ledger then opens, checkLedger requires every
// acknowledged record. If opening fails, the loss is accepted, and only lost records are exempt from later checks.
func (m *model) corruptLog() {
	if !m.isNextCrashKill || m.random.IntN(2) == 0 {
		return
	}
	m.flipLogBit()
	clear(m.tamperedIDs) // Tampering writes no record, so its loss can be undetected.
	l, err := ledger.Open(m.dir, ledger.Options{FS: m.disk, ReadOnly: true})
	if err == nil {
		err = l.LogDamage()
		m.requireNoError(l.Close())
	}
	if !errors.Is(err, ledger.ErrLogDamaged) {
		m.requireNoError(err)
		return
	}
	result, err := core.AcceptLoss(m.t.Context(), m.dir, ledger.Options{FS: m.disk, Now: m.readWallClock}, egress.Reviewer{Name: "operator"})
	m.requireNoError(err)
	if result.Loss.AcknowledgedCount < uint64(len(m.durableLines)) {
		m.t.Errorf("the loss is recorded as %+v, but %d records were acknowledged", *result.Loss, len(m.durableLines))
	}
	m.durableLines = m.durableLines[:min(len(m.durableLines), int(result.Loss.RecoveredCount))]
	submissionCounts := map[uuid.UUID]int{}
	for _, line := range m.durableLines {
		record, err := chain.ParseRecord(line)
		m.requireNoError(err)
		if !record.ReceivedSHA256.IsZero() {
			submissionCounts[record.Message]++
		}
	}
	for _, l := range m.messages {
		l.ids = slices.DeleteFunc(l.ids, func(id uuid.UUID) bool {
			submissionCounts[id]--
			l.isLost = l.isLost || submissionCounts[id] < 0
			return submissionCounts[id] < 0
		})
	}
}

func (m *model) flipLogBit() {
	names, err := m.disk.List(filepath.Join(m.dir, "ledger"))
	m.requireNoError(err)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".log") })
	file, err := m.disk.OpenReadWrite(filepath.Join(m.dir, "ledger", slices.Max(names)), vfs.WriteCategoryUnspecified)
	m.requireNoError(err)
	data, err := io.ReadAll(file)
	m.requireNoError(err)
	if len(data) > 0 {
		offset := m.random.IntN(len(data))
		_, err = file.WriteAt([]byte{data[offset] ^ 1}, int64(offset))
	}
	m.requireNoError(errors.Join(err, file.Sync(), file.Close()))
}
