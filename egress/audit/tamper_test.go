package audit_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
	"uuid"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/outseal/outseal/egress/audit"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
)

type testEvent struct {
	id   uuid.UUID
	text []byte
}

// tamperFixture can modify the data directory and use its key, but cannot modify the anchor.
type tamperFixture struct {
	t      *testing.T
	dir    string
	events []testEvent
}

// writeLedger records events with the real key and, if store is not nil, anchors each batch.
func (f tamperFixture) writeLedger(events []testEvent, store anchor.Store) *vfs.MemFS {
	disk := vfs.NewCrashableMem()
	requireNoError(f.t, os.RemoveAll(filepath.Join(f.dir, "checkpoint")))
	l, err := ledger.Open(f.dir, ledger.Options{CreateIfMissing: true, FS: disk, Now: func() time.Time { return time.Unix(1e9, 0) }})
	requireNoError(f.t, err)
	for batch := range slices.Chunk(events, 20) {
		requireNoError(f.t, l.Update(f.t.Context(), func(tx *ledger.Tx) error {
			for _, e := range batch {
				tx.Append(chain.Record{ID: e.id, Type: chain.InputRejected, DetailSHA256: tx.PutSmallContent(e.id, e.text)})
			}
			return nil
		}))
		if store != nil {
			recordEvent := func(context.Context, chain.Record, string) error { return os.ErrInvalid }
			requireNoError(f.t, anchor.NewPublisher(l, []anchor.Anchor{anchor.NewCheckpointAnchor(store)}, slog.New(slog.DiscardHandler), recordEvent).PublishCheckpoint(f.t.Context()))
		}
	}
	requireNoError(f.t, l.Close())
	return disk
}

type silentLogger struct{ pebble.Logger }

func (silentLogger) Infof(string, ...any) {}

// tamperWithDatabase modifies a clone of the Pebble database directly, and removes the saved checkpoint.
func (f tamperFixture) tamperWithDatabase(original *vfs.MemFS, kind string, random *rand.Rand) *vfs.MemFS {
	disk := original.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: random})
	db, err := pebble.Open(filepath.Join(f.dir, "ledger"), &pebble.Options{FS: disk, Logger: silentLogger{pebble.DefaultLogger}})
	requireNoError(f.t, err)
	buildRecordKey := func(i int) []byte { return binary.BigEndian.AppendUint64([]byte{'r'}, uint64(i+1)) }
	buildContentKey := func(i int) []byte {
		digest := chain.Sum(f.events[i].text)
		return slices.Concat([]byte{'c'}, f.events[i].id[:], digest[:])
	}
	var lines [][]byte
	for i := range f.events {
		line, closer, err := db.Get(buildRecordKey(i))
		requireNoError(f.t, err)
		lines = append(lines, bytes.Clone(line))
		requireNoError(f.t, closer.Close())
	}
	i := random.IntN(len(lines))
	j := (i + 1 + random.IntN(len(lines)-1)) % len(lines)
	switch kind {
	case "edit":
		lines[i][random.IntN(len(lines[i]))] ^= 1 << random.IntN(8)
	case "delete":
		lines = slices.Delete(lines, i, i+1)
	case "insert":
		lines = slices.Insert(lines, min(i, j), lines[max(i, j)])
	case "reorder":
		lines[i], lines[j] = lines[j], lines[i]
	case "truncate":
		lines = lines[:i]
	case "swap content":
		requireNoError(f.t, db.Set(buildContentKey(i), append([]byte{0}, f.events[j].text...), pebble.NoSync))
	case "drop content":
		requireNoError(f.t, db.Delete(buildContentKey(i), pebble.NoSync))
	}
	requireNoError(f.t, db.DeleteRange([]byte{'r'}, []byte{'s'}, pebble.NoSync))
	for i, line := range lines {
		requireNoError(f.t, db.Set(buildRecordKey(i), line, pebble.NoSync))
	}
	requireNoError(f.t, db.Close())
	requireNoError(f.t, os.RemoveAll(filepath.Join(f.dir, "checkpoint")))
	return disk
}

func (f tamperFixture) verifyLedger(disk vfs.FS, stores ...string) audit.Report {
	l, err := ledger.Open(f.dir, ledger.Options{FS: disk, ReadOnly: true})
	requireNoError(f.t, err)
	defer l.Close()
	report, err := audit.Verify(f.t.Context(), l, audit.VerifyOptions{Stores: stores}, ignoreProgress)
	requireNoError(f.t, err)
	return report
}

func TestVerifyDetectsAnchoredLedgerTampering(t *testing.T) {
	f := tamperFixture{t: t, dir: t.TempDir()}
	for i := range 40 {
		f.events = append(f.events, testEvent{ledger.NewID(), fmt.Appendf(nil, "event %d", i)})
	}
	store, err := anchor.OpenStore(t.TempDir(), 0)
	requireNoError(t, err)
	original := f.writeLedger(f.events, store)
	kinds := []string{"untouched", "edit", "delete", "insert", "reorder", "truncate", "swap content", "drop content", "roll back", "rewrite"}
	for seed, tamperings := 0, 0; tamperings < 1000; seed++ {
		random, kind := rand.New(rand.NewPCG(uint64(seed), 0)), kinds[seed%len(kinds)]
		events, i := slices.Clone(f.events), random.IntN(len(f.events))
		var disk vfs.FS
		switch kind {
		case "roll back":
			disk = f.writeLedger(events[:i], nil)
		case "rewrite":
			events[i].text = []byte("what the operator wishes had happened")
			disk = f.writeLedger(events, nil)
			if !f.verifyLedger(disk).OK {
				t.Fatal("the rewritten ledger fails verification without an anchor")
			}
		default:
			disk = f.tamperWithDatabase(original, kind, random)
		}
		if report := f.verifyLedger(disk, store.Name()); report.OK != (kind == "untouched") {
			t.Fatalf("seed %d, %s: %+v", seed, kind, report)
		} else if !report.OK {
			tamperings++
		}
	}
}
