package audit_test

import (
	"testing"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/audit"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

const oneDay = 24 * time.Hour

// fakeClockServer is a gate whose wall clock and monotonic clock the test sets.
type fakeClockServer struct {
	t         *testing.T
	dir       string
	services  *core.Services
	wallTime  time.Time
	uptime    time.Duration
	retention time.Duration
}

func startFakeClockServer(t *testing.T, retention time.Duration) *fakeClockServer {
	s := &fakeClockServer{t: t, dir: t.TempDir(), wallTime: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), retention: retention}
	t.Cleanup(func() {
		ledger.SetIDClock(nil)
		requireNoError(t, s.services.Ledger.Close())
	})
	s.restart(0)
	return s
}

// restart moves the wall clock by jump while the server is stopped.
func (s *fakeClockServer) restart(jump time.Duration) {
	if s.services != nil {
		requireNoError(s.t, s.services.Ledger.Close())
	}
	s.wallTime = s.wallTime.Add(jump)
	now := func() time.Time { return s.wallTime }
	ledger.SetIDClock(now)
	l, err := ledger.Open(s.dir, ledger.Options{CreateIfMissing: true, Now: now, Uptime: func() time.Duration { return s.uptime }})
	requireNoError(s.t, err)
	s.services, err = core.NewServices(l, gate.Options{}, nil)
	requireNoError(s.t, err)
	requireNoError(s.t, s.services.Gate.ApplyPolicy(s.t.Context(), "policy.yaml", []byte("internal_domains: [corp.example]\nreview: {expires: 2h}\n")))
	s.runFor(0)
}

func (s *fakeClockServer) stepClock(step time.Duration) {
	s.wallTime = s.wallTime.Add(step)
	s.runFor(0)
}

func (s *fakeClockServer) runFor(duration time.Duration) {
	s.wallTime, s.uptime = s.wallTime.Add(duration), s.uptime+duration
	requireNoError(s.t, s.services.RunMaintenance(s.t.Context()))
	requireNoError(s.t, s.services.Retention.ExpireContent(s.t.Context(), retention.Periods{Mail: s.retention}))
}

func (s *fakeClockServer) sendMail() uuid.UUID {
	return submitMessage(s.t, s.services, "ann@corp.example", ledger.NewID().String())
}

func (s *fakeClockServer) expectStored(id uuid.UUID, expected bool) {
	s.t.Helper()
	if hasStoredContent(s.t, s.services.Ledger, id) != expected {
		s.t.Errorf("at %v, expected stored to be %v", s.wallTime, expected)
	}
	if report, err := audit.Verify(s.t.Context(), s.services.Ledger, audit.VerifyOptions{}, ignoreProgress); err != nil || !report.OK {
		s.t.Error(report, err)
	}
}

func (s *fakeClockServer) countClockSteps() (count int) {
	l := s.services.Ledger
	requireNoError(s.t, l.ScanRecords(s.t.Context(), 1, l.Size(), func(_ uint64, line []byte) error {
		if chain.Type(chain.ExtractField(line, "type")) == chain.ClockStepped {
			count++
		}
		return nil
	}))
	return count
}

var clockSetters = map[string]func(*fakeClockServer, time.Duration){"at start": (*fakeClockServer).restart, "while running": (*fakeClockServer).stepClock}

func TestRetentionIgnoresClockSteps(t *testing.T) {
	for name, setClock := range clockSetters {
		for _, step := range []time.Duration{401 * oneDay, -401 * oneDay, 20 * oneDay, -20 * oneDay} {
			t.Run(name+" "+step.String(), func(t *testing.T) {
				s := startFakeClockServer(t, 15*oneDay)
				before := s.sendMail()
				s.runFor(time.Hour)
				setClock(s, step)
				during := s.sendMail()
				s.runFor(time.Hour)
				setClock(s, -step)
				after := s.sendMail()
				s.runFor(14 * oneDay)
				for _, id := range []uuid.UUID{before, during, after} {
					s.expectStored(id, true)
				}
				s.runFor(2 * oneDay)
				s.expectStored(before, false)
				s.expectStored(after, false)
				s.runFor(max(0, step))
				s.expectStored(during, false)
				if s.countClockSteps() == 0 {
					t.Error("no CLOCK_STEPPED record")
				}
			})
		}
	}
}

func TestRetentionKeepsMailAfterInitialClockCorrection(t *testing.T) {
	s := startFakeClockServer(t, 400*oneDay)
	id := s.sendMail()
	s.restart(401 * oneDay)
	s.runFor(369 * oneDay)
	s.expectStored(id, true)
	s.runFor(2 * oneDay)
	s.expectStored(id, false)
}

func TestContentExpiresAcrossDowntime(t *testing.T) {
	s := startFakeClockServer(t, 3*oneDay)
	id := s.sendMail()
	for range 11 {
		s.restart(oneDay)
	}
	s.expectStored(id, false)

	s = startFakeClockServer(t, 20*oneDay)
	id = s.sendMail()
	s.restart(25 * oneDay)
	later := s.sendMail()
	s.runFor(7 * oneDay)
	s.expectStored(id, false)
	s.expectStored(later, true)
	if s.countClockSteps() != 0 {
		t.Error("downtime was recorded as a clock step")
	}
}

func TestHoldExpiryIgnoresClockSteps(t *testing.T) {
	for name, setClock := range clockSetters {
		for _, step := range []time.Duration{401 * oneDay, -401 * oneDay} {
			s := startFakeClockServer(t, 0)
			id := submitMessage(t, s.services, "sam@stranger.example", "hello")
			s.runFor(time.Minute)
			setClock(s, step)
			states := []item.State{item.Held, item.Expired}
			if name == "at start" && step > 0 {
				states[0] = item.Expired // The clock step may be downtime.
			}
			for _, expected := range states {
				requireNoError(t, s.services.Ledger.View(func(r *ledger.Reader) error {
					it, err := queue.LoadItem(r, id)
					if it.State != expected {
						t.Errorf("after a step of %v %s, the hold is %s, expected %s", step, name, it.State, expected)
					}
					return err
				}))
				s.runFor(2 * time.Hour)
			}
		}
	}
}

func TestRetriesContinueAfterForwardClockStep(t *testing.T) {
	s := startFakeClockServer(t, 0)
	id := submitMessage(t, s.services, "sam@stranger.example", "hello")
	it, err := ledger.Read(s.services.Ledger, func(r *ledger.Reader) item.Item {
		return ledger.CollectFirst(queue.ScanItems(r, ledger.Ascending), 1)[0]
	})
	requireNoError(t, err)
	_, err = s.services.Approvals.ApplyDecision(t.Context(), approval.Decision{ID: id, Action: approval.ActionApprove, Binding: it.Binding(), Reviewer: egress.Reviewer{Name: "reviewer"}})
	requireNoError(t, err)
	for attempt := range 30 {
		s.runFor(time.Minute)
		if attempt == 25 {
			s.stepClock(6 * oneDay)
		}
		delivery, err := s.services.Queue.BeginDelivery(id)
		requireNoError(t, err)
		requireNoError(t, delivery.RecordResults(egress.UpstreamReply, delivery.CopyReplyPerRecipient(queue.Reply{Result: item.ResultPending, Code: 451})))
	}
}
