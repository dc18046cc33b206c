package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/emersion/go-smtp"

	"github.com/outseal/outseal/cmd/internal/mockserver"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/upstream"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/content"
)

const modelPolicy = `internal_domains: [corp.example]
limits: {recipients: 100000}
review: {expires: 2h}
`

// simulation is a real gate and relay with a crashable disk and a scripted upstream.
type simulation struct {
	t      *testing.T
	random *rand.Rand
	dir    string
	// trueClock is the true time. The wall clock differs by clockError.
	trueClock, clockError atomic.Int64
	// isNextCrashKill is set if the next failure is kill -9, which keeps unsynced writes.
	isNextCrashKill bool

	services *core.Services
	disk     *vfs.MemFS
	relay    *upstream.Relay

	// writesUntilCrash counts disk writes down to a power loss. Later writes are discarded: crashedDisk receives the disk's
	// state at that time.
	writesUntilCrash atomic.Int64
	hasCrashed       atomic.Bool
	crashedDisk      chan *vfs.MemFS
	crashCount       int

	mu            sync.Mutex
	mode          upstreamMode
	acceptedMails []mockserver.Mail
	// onAccept runs when the upstream has received the end of DATA.
	onAccept func(mockserver.Mail)
}

type upstreamMode int

const (
	modeAccept upstreamMode = iota
	modeDefer
	modeReject
	modeDeferOneRecipient
	modeRejectOneRecipient
	modeUnavailable
	modeAcceptWithoutReply
	modeCount
)

func (s *simulation) requireNoError(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	w := &simulation{t: t, random: rand.New(rand.NewPCG(seed, 0)), dir: t.TempDir(), disk: vfs.NewCrashableMem(), crashedDisk: make(chan *vfs.MemFS, 1)}
	w.requireNoError(w.disk.MkdirAll(w.dir, 0o700))
	for parent := w.dir; parent != "/"; parent = filepath.Dir(parent) {
		w.requireNoError(content.SyncDir(w.disk, filepath.Dir(parent)))
	}
	sink, err := mockserver.StartSMTP("127.0.0.1:0", mockserver.SMTPHooks{OnRecipient: w.handleRecipient, OnMail: w.handleMail})
	w.requireNoError(err)
	w.relay, err = upstream.NewRelay(upstream.Config{URL: sink.URL()})
	w.requireNoError(err)
	w.startGate()
	t.Cleanup(func() {
		ledger.SetIDClock(nil)
		w.relay.Close()
		sink.Close()
		w.requireNoError(w.services.Ledger.Close())
	})
	return w
}

func (s *simulation) startGate() {
	disk, loss := s.disk, vfs.CrashCloneCfg{UnsyncedDataPercent: s.random.IntN(3) * 50, RNG: rand.New(rand.NewPCG(s.random.Uint64(), 0))}
	s.isNextCrashKill = loss.UnsyncedDataPercent == 100
	ledger.SetIDClock(s.readWallClock)
	l, err := ledger.Open(s.dir, ledger.Options{
		CreateIfMissing: true, Now: s.readWallClock, Uptime: func() time.Duration { return time.Duration(s.trueClock.Load()) },
		FS: errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && s.writesUntilCrash.Add(-1) == 0 {
				s.hasCrashed.Store(true)
				s.crashedDisk <- disk.CrashClone(loss)
			}
			return nil
		})),
	})
	s.requireNoError(err)
	services, err := core.NewServices(l, gate.Options{}, nil)
	s.requireNoError(errors.Join(err, services.Queue.ObserveClock(s.t.Context()), services.Gate.ApplyPolicy(s.t.Context(), "policy.yaml", []byte(modelPolicy)), services.Queue.Recover(s.t.Context())))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.services = services
}

// restartGate calls whileStopped, then restarts the gate from the disk's state at the power loss.
func (s *simulation) restartGate(whileStopped func()) {
	s.disk = <-s.crashedDisk
	s.requireNoError(s.services.Ledger.Close())
	s.requireNoError(os.Remove(filepath.Join(s.dir, "checkpoint"))) // It was saved after the simulated crash.
	s.hasCrashed.Store(false)
	s.crashCount++
	whileStopped()
	s.startGate()
}

func (s *simulation) setUpstreamMode(b upstreamMode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mode = b
}

func (s *simulation) listAcceptedMails() []mockserver.Mail {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.acceptedMails)
}

func newSMTPError(code int) error {
	return &smtp.SMTPError{Code: code, Message: fmt.Sprint("scripted ", code)}
}

func (s *simulation) handleRecipient(string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.mode {
	case modeDeferOneRecipient:
		s.mode = modeAcceptWithoutReply
		return newSMTPError(450)
	case modeRejectOneRecipient:
		s.mode = modeAccept
		return newSMTPError(550)
	default:
		return nil
	}
}

func (s *simulation) handleMail(m mockserver.Mail) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.hasCrashed.Load() || s.mode == modeDefer:
		return newSMTPError(451)
	case s.mode == modeReject:
		return newSMTPError(554)
	case s.mode == modeUnavailable:
		return newSMTPError(421)
	}
	s.onAccept(m)
	s.acceptedMails = append(s.acceptedMails, m)
	if s.mode == modeAcceptWithoutReply {
		return mockserver.ErrCloseConnection
	}
	return nil
}
