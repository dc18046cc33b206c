package event_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

func TestPanicRollsBackTransaction(t *testing.T) {
	const secret = "plain-words-as-a-password"
	b := gatetest.NewFixture(t, "")
	err := b.Events.RunGuarded("test", func() error {
		return b.Ledger.Update(t.Context(), func(tx *ledger.Tx) error {
			tx.Append(chain.Record{Type: chain.DiskFreed})
			tx.OnApplied(func() { t.Error("OnApplied ran for a discarded transaction") })
			panic(errors.New(secret))
		})
	})
	records := b.ListRecords(chain.InternalError)
	if !errors.Is(err, event.ErrInternal) || len(records) != 1 || len(b.ListRecords(chain.DiskFreed)) != 0 {
		t.Fatalf("error is %v, with %d INTERNAL_ERROR records", err, len(records))
	}
	var detail egress.DecisionDetail
	gatetest.RequireNoError(t, b.Ledger.View(func(r *ledger.Reader) (err error) {
		detail, err = ledger.ReadJSON[egress.DecisionDetail](r, records[0].Owner(), records[0].DetailSHA256)
		return err
	}))
	if !strings.Contains(detail.Note, t.Name()) || !strings.Contains(b.Log.String(), "alert: INTERNAL_ERROR") {
		t.Errorf("the stack or the alert is missing:\n%s\n%s", detail.Note, &b.Log)
	}
	if output := err.Error() + detail.Note + b.Log.String(); strings.Contains(output, secret) {
		t.Errorf("the panic's value was disclosed:\n%s", output)
	}
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One."), gatetest.InternalAddress)
	_, err = b.Ledger.Verify(t.Context())
	gatetest.RequireNoError(t, err)
}

func TestPanicInCommitCallbackRunsOtherCallbacks(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	var order string
	b.Events.RunGuardedFunc("test", func() {
		gatetest.RequireNoError(t, b.Ledger.UpdateAsync(func(tx *ledger.Tx) error {
			tx.OnApplied(func() { order += "a" })
			tx.OnApplied(func() { panic("callback") })
			tx.OnApplied(func() { order += "b" })
			return nil
		}))
	})
	if order != "ab" {
		t.Errorf("callback order is %q, expected \"ab\"", order)
	}
}
