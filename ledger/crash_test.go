package ledger

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/content"
)

func TestAcknowledgedWritesSurvivePowerLoss(t *testing.T) {
	large := bytes.Repeat([]byte("large content "), maxCompressedBytes/10)
	for seed := range uint64(20) {
		dir, disk, random := t.TempDir(), vfs.NewCrashableMem(), rand.New(rand.NewPCG(seed, 0))
		l := createLedger(t, dir, Options{FS: disk})
		for parent := dir; parent != "/"; parent = filepath.Dir(parent) {
			requireNoError(t, content.SyncDir(disk, filepath.Dir(parent)))
		}
		var acknowledged sync.Map
		var stop atomic.Bool
		var writers sync.WaitGroup
		for writer := range 4 {
			writers.Go(func() {
				for data := large[:len(large)>>(4*writer)]; !stop.Load(); {
					name := content.Name{Owner: NewID(), Digest: chain.Sum(data)}
					staged, err := l.Content.Stage(name, data)
					if err == nil {
						err = l.Update(t.Context(), func(tx *Tx) error {
							tx.PutContent(staged)
							count, _ := numberTable.Get(&tx.Reader, nil)
							numberTable.Put(tx, nil, count+1)
							tx.Append(chain.Record{Type: chain.MessageQueued, Message: name.Owner})
							return nil
						})
					}
					if err != nil {
						t.Error(err)
						return
					}
					acknowledged.Store(name, true)
				}
			})
		}
		for until := 1 + random.Uint64N(200); l.Size() < until; {
			time.Sleep(50 * time.Microsecond)
		}
		var acknowledgedNames []content.Name
		acknowledged.Range(func(name, _ any) bool {
			acknowledgedNames = append(acknowledgedNames, name.(content.Name))
			return true
		})
		after := disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: int(seed%2) * 50, RNG: random})
		stop.Store(true)
		writers.Wait()

		recovered := createLedger(t, dir, Options{FS: after})
		requireNoError(t, recovered.View(func(r *Reader) error {
			if count, _ := numberTable.Get(r, nil); uint64(count) != recovered.Size() {
				t.Errorf("seed %d: the state counts %d records of %d", seed, count, recovered.Size())
			}
			for _, name := range acknowledgedNames {
				if _, err := r.ReadContent(name); err != nil {
					t.Errorf("seed %d: %s: %v", seed, name, err)
				}
			}
			return nil
		}))
		appendRecords(t, recovered, 1)
		requireValidChain(t, recovered)
		requireNoError(t, recovered.Close())
		requireNoError(t, os.Remove(recovered.Signer.checkpointPath))
		requireNoError(t, l.Close())
	}
}

func newSyncHookFS(hook func() error) vfs.FS {
	return errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if strings.HasSuffix(op.Path, ".log") && (op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSync) {
			return hook()
		}
		return nil
	}))
}

func TestWritesAreInvisibleUntilSynced(t *testing.T) {
	var disk sync.Mutex
	l := createLedger(t, t.TempDir(), Options{FS: newSyncHookFS(func() error {
		disk.Lock()
		defer disk.Unlock()
		return nil
	})})
	defer l.Close()
	disk.Lock()
	requireNoError(t, l.UpdateAsync(func(tx *Tx) error { tx.Append(chain.Record{Type: chain.ServerStarted}); return nil }))
	returned := make(chan error, 2)
	go func() { returned <- l.View(func(*Reader) error { return nil }) }()
	go func() { returned <- l.Update(t.Context(), func(*Tx) error { return errors.New("seen") }) }()
	select {
	case err := <-returned:
		t.Errorf("a call returned before the sync: %v", err)
	case <-time.After(50 * time.Millisecond):
	}
	if l.Size() != 0 {
		t.Error("an unsynced record counts")
	}
	disk.Unlock()
	if first, second := <-returned, <-returned; (first == nil) == (second == nil) {
		t.Errorf("the calls returned %v and %v", first, second)
	}
	requireValidChain(t, l)
}

func TestWriteReturnsSyncError(t *testing.T) {
	var isFailing atomic.Bool
	fatal := make(chan error, 1)
	l := createLedger(t, t.TempDir(), Options{
		FS: newSyncHookFS(func() error {
			if isFailing.Load() {
				return errorfs.ErrInjected
			}
			return nil
		}),
		OnFatalError: func(err error) { fatal <- err; select {} },
	})
	appendRecords(t, l, 1)
	isFailing.Store(true)
	if _, err := appendRecord(l); err == nil {
		t.Error("a write whose sync failed was acknowledged")
	}
	if <-fatal == nil {
		t.Error("the failure was not passed on")
	}
	isFailing.Store(false)
	if _, err := appendRecord(l); err == nil || l.CheckWritable() == nil || l.Size() != 1 {
		t.Errorf("the ledger went on: %v, %d records", err, l.Size())
	}
}

type fixedFreeSpaceFS struct {
	vfs.FS
	freeBytes uint64
}

func (f fixedFreeSpaceFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: f.freeBytes}, nil
}

func TestLowDiskSpaceRejectsStagingOnly(t *testing.T) {
	l := createLedger(t, t.TempDir(), Options{FS: fixedFreeSpaceFS{vfs.NewMem(), 1 << 20}, ReserveBytes: 2 << 20})
	defer l.Close()
	if _, err := l.Content.Stage(content.Name{}, generateRandomBytes(minCompressedBytes)); !errors.Is(err, ErrDiskFull) || !errors.Is(l.CheckWritable(), ErrDiskFull) {
		t.Errorf("Stage returned %v and CheckWritable returned %v", err, l.CheckWritable())
	}
	appendRecords(t, l, 1)
}
