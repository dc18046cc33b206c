package ledger

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/outseal/outseal/ledger/chain"
)

// createCrashedLedger returns a data directory in the state that SIGKILL produces after recordCount commits.
func createCrashedLedger(t *testing.T, recordCount int) string {
	l, dir := createLedger(t, t.TempDir(), Options{}), t.TempDir()
	for range recordCount {
		appendRecords(t, l, 1)
	}
	requireNoError(t, errors.Join(os.CopyFS(dir, os.DirFS(l.dir)), l.Close()))
	return dir
}

func editFile(t *testing.T, path string, edit func(data []byte)) {
	data, err := os.ReadFile(path)
	requireNoError(t, err)
	edit(data)
	requireNoError(t, os.WriteFile(path, data, 0o600))
}

func corruptLogAt(t *testing.T, dir, text string) {
	paths, err := filepath.Glob(filepath.Join(dir, "ledger", "*.log"))
	requireNoError(t, err)
	editFile(t, slices.Max(paths), func(data []byte) { data[bytes.Index(data, []byte(text))] ^= 1 })
}

func assertLogDamaged(t *testing.T, dir string) {
	t.Helper()
	if _, err := Open(dir, Options{CreateIfMissing: true}); !errors.Is(err, ErrLogDamaged) {
		t.Fatalf("Open returned %v, expected ErrLogDamaged", err)
	}
}

func assertLossAccepted(t *testing.T, dir string, expected RecordLoss) {
	t.Helper()
	loss, err := AcceptLoss(t.Context(), dir, Options{}, chain.Record{}, func(*Ledger) error { return nil })
	requireNoError(t, err)
	if loss != expected {
		t.Errorf("the loss is %+v, expected %+v", loss, expected)
	}
	l := createLedger(t, dir, Options{})
	requireValidChain(t, l)
	requireNoError(t, l.Close())
}

func TestOpenRejectsDamagedLogUntilAcceptLoss(t *testing.T) {
	// Pebble itself reports damage only if a later 32 KB block follows it.
	for _, recordCount := range []int{20, 400} {
		dir := createCrashedLedger(t, recordCount)
		corruptLogAt(t, dir, `"seq":8,`)
		assertLogDamaged(t, dir)
		assertLossAccepted(t, dir, RecordLoss{AcknowledgedCount: uint64(recordCount), RecoveredCount: 7})
	}
}

func TestInterruptedRecoveryRequiresRetry(t *testing.T) {
	dir := createCrashedLedger(t, 8)
	corruptLogAt(t, dir, `"seq":8,`)
	errInterrupted := errors.New("interrupted")
	if _, err := AcceptLoss(t.Context(), dir, Options{}, chain.Record{}, func(*Ledger) error { return errInterrupted }); !errors.Is(err, errInterrupted) {
		t.Fatal(err)
	}
	assertLogDamaged(t, dir)
	assertLossAccepted(t, dir, RecordLoss{AcknowledgedCount: 8, RecoveredCount: 7})
}

func TestOpenDetectsMissingOrDamagedHighWaterMark(t *testing.T) {
	for slotIndex := range slotCount {
		dir := createCrashedLedger(t, 3)
		editFile(t, filepath.Join(dir, highWaterFile), func(data []byte) { data[slotIndex*slotStride] ^= 1 })
		requireNoError(t, createLedger(t, dir, Options{}).Close())
	}
	dir := createCrashedLedger(t, 3)
	editFile(t, filepath.Join(dir, highWaterFile), func(data []byte) { clear(data) })
	assertLogDamaged(t, dir)
	requireNoError(t, os.Remove(filepath.Join(dir, highWaterFile)))
	assertLogDamaged(t, dir)
	assertLossAccepted(t, dir, RecordLoss{AcknowledgedCount: 3, RecoveredCount: 3})
}

func TestHighWaterMarkSyncsAfterCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var syncCount atomic.Int64
		l := createLedger(t, t.TempDir(), Options{FS: errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if filepath.Base(op.Path) == filepath.Base(highWaterFile) && op.Kind == errorfs.OpFileSyncData {
				syncCount.Add(1)
			}
			return nil
		}))})
		defer l.Close()
		for range 50 {
			appendRecords(t, l, 1)
		}
		if count, _, err := l.highWaterMark.readCount(); count != 50 || syncCount.Load() != 0 {
			t.Errorf("the mark is %d (%v) after %d syncs, expected 50 after none", count, err, syncCount.Load())
		}
		time.Sleep(time.Second)
		if syncCount.Load() != 1 {
			t.Errorf("%d syncs, expected 1", syncCount.Load())
		}
	})
}

func FuzzDecodeHighWaterMark(f *testing.F) {
	f.Add(encodeSlot(7))
	f.Fuzz(func(t *testing.T, data []byte) {
		if count, isValid := decodeHighWaterMark(data); isValid && !bytes.Contains(data, encodeSlot(count)) {
			t.Errorf("%d is in no slot", count)
		}
	})
}
