package gatetest

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"uuid"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// Fixture has the services of a ledger with an in-memory file system and a fake clock.
type Fixture struct {
	*core.Services
	T testing.TB
	// Agent submits the fixture's mail.
	Agent string
	// Log receives the services' log.
	Log bytes.Buffer

	dir          string
	fileSystem   vfs.FS
	policySource string
	clockOffset  atomic.Int64
}

// NewFixture returns a Fixture with BasePolicy and policy active.
func NewFixture(t testing.TB, policy string) *Fixture {
	b := &Fixture{T: t, dir: t.TempDir(), fileSystem: vfs.NewMem(), policySource: BasePolicy + policy, Agent: "support"}
	b.openServices()
	t.Cleanup(func() { RequireNoError(t, b.Ledger.Close()) })
	return b
}

func (f *Fixture) openServices() {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	l, err := ledger.Open(f.dir, ledger.Options{CreateIfMissing: true, FS: f.fileSystem, Now: func() time.Time { return start.Add(time.Duration(f.clockOffset.Load())) }})
	RequireNoError(f.T, err)
	f.Services, err = core.NewServices(l, gate.Options{}, slog.New(slog.NewTextHandler(&f.Log, nil)))
	RequireNoError(f.T, err)
	RequireNoError(f.T, errors.Join(f.Gate.ApplyPolicy(f.T.Context(), "policy.yaml", []byte(f.policySource)), f.Queue.Recover(f.T.Context())))
}

// An internal address, an external address, and the base policy of a Fixture.
const (
	InternalAddress = "team@corp.example"
	ExternalAddress = "sam@stranger.example"
	BasePolicy      = "internal_domains: [corp.example]\n"
)

// RequireNoError fails the test if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Restart reopens the ledger with new services.
func (f *Fixture) Restart() {
	RequireNoError(f.T, f.Ledger.Close())
	f.openServices()
}

// AdvanceClock steps the wall clock by d.
func (f *Fixture) AdvanceClock(d time.Duration) { f.clockOffset.Add(int64(d)) }

// ComposeMessage builds a mail. An empty id omits the Message-ID.
func ComposeMessage(id, to, body string, header ...string) string {
	if id != "" {
		header = append(header, "Message-ID: <"+id+">")
	}
	return strings.Join(append(header, "From: agent@corp.example", "To: "+to, "Subject: Hello"), "\r\n") + "\r\n\r\n" + body + "\r\n"
}

// SubmitBody submits body as SMTP mail.
func (f *Fixture) SubmitBody(body io.Reader, to ...mime.Address) (gate.Receipt, error) {
	return f.Gate.SubmitMail(f.T.Context(), gate.Submission{Caller: egress.Caller{Agent: f.Agent}, Envelope: mime.Envelope{From: "agent@corp.example", To: to}, Body: body})
}

// SubmitAndExpect submits message and compares the receipt with expected: a state, "duplicate" or a cause, then the rules.
func (f *Fixture) SubmitAndExpect(expected, message string, to ...mime.Address) uuid.UUID {
	f.T.Helper()
	receipt, err := f.SubmitBody(strings.NewReader(message), to...)
	RequireNoError(f.T, err)
	actual := append([]string{string(receipt.State)}, f.LoadItem(receipt.ID).Rules...)
	if receipt.IsDuplicate {
		actual = []string{"duplicate", string(receipt.State)}
	} else if receipt.State == item.Refused {
		actual[0] = string(receipt.Refusal.Cause)
	}
	if strings.Join(actual, " ") != expected {
		f.T.Fatalf("receipt is %v, expected %s", actual, expected)
	}
	return receipt.ID
}

// LoadItem returns item id, which must exist.
func (f *Fixture) LoadItem(id uuid.UUID) item.Item {
	f.T.Helper()
	it, err := f.Queue.ReadItem(id)
	RequireNoError(f.T, err)
	return it
}

// RequireState fails the test unless item id is in the expected state.
func (f *Fixture) RequireState(id uuid.UUID, expected item.State) {
	f.T.Helper()
	if actual := f.LoadItem(id).State; actual != expected {
		f.T.Fatalf("state is %s, expected %s", actual, expected)
	}
}

// ApplyDecision applies action as the reviewer with name and groups.
func (f *Fixture) ApplyDecision(id uuid.UUID, action approval.Action, name string, groups ...string) error {
	_, err := f.Approvals.ApplyDecision(f.T.Context(), approval.Decision{ID: id, Action: action, Reviewer: egress.Reviewer{Name: name, Groups: groups}})
	return err
}

// ListRecords syncs the ledger and returns its records of recordType.
func (f *Fixture) ListRecords(recordType chain.Type) (records []chain.Record) {
	RequireNoError(f.T, f.Ledger.Update(f.T.Context(), func(*ledger.Tx) error { return nil }))
	RequireNoError(f.T, f.Ledger.ScanRecords(f.T.Context(), 1, f.Ledger.Size(), func(_ uint64, line []byte) error {
		r, err := chain.ParseRecord(line)
		if r.Type == recordType {
			records = append(records, r)
		}
		return err
	}))
	return records
}

// SimulateDelivery runs one attempt that has result for every recipient.
func (f *Fixture) SimulateDelivery(id uuid.UUID, result item.Result) {
	f.T.Helper()
	d, err := f.Queue.BeginDelivery(id)
	RequireNoError(f.T, err)
	RequireNoError(f.T, d.Commit(f.T.Context(), d.Item.PayloadSHA256, ""))
	RequireNoError(f.T, d.RecordResults(egress.UpstreamReply, d.CopyReplyPerRecipient(queue.Reply{Result: result})))
}

// DayDuration is 24 hours.
const DayDuration = 24 * time.Hour

// RunMaintenanceAfter advances the clock by d and runs maintenance.
func (f *Fixture) RunMaintenanceAfter(d time.Duration) {
	f.AdvanceClock(d)
	RequireNoError(f.T, f.RunMaintenance(f.T.Context()))
}

// RestartAfterDowntime advances the clock by d, restarts and runs maintenance.
func (f *Fixture) RestartAfterDowntime(d time.Duration) {
	f.AdvanceClock(d)
	f.Restart()
	f.RunMaintenanceAfter(0)
}

// ReadOwnedContent returns the concatenated content of owner.
func (f *Fixture) ReadOwnedContent(owner uuid.UUID) (text string) {
	RequireNoError(f.T, f.Ledger.View(func(r *ledger.Reader) error {
		for _, name := range r.ListContent(owner) {
			data, err := r.ReadContent(name)
			RequireNoError(f.T, err)
			text += string(data)
		}
		return nil
	}))
	return text
}
