package gate_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/egress/upstream"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// submitIdempotentMail submits a constant request that its provider deduplicates for 23 hours.
func submitIdempotentMail(b *gatetest.Fixture) (gate.Receipt, *queue.Delivery) {
	b.T.Helper()
	body := []byte(gatetest.ComposeMessage("", gatetest.InternalAddress, "One."))
	message := &mime.Message{From: []mime.Address{"agent@corp.example"}, To: []mime.Address{gatetest.InternalAddress}, Subject: "Hello"}
	header := http.Header{"Idempotency-Key": {"a"}}
	receipt, d, err := b.Gate.SubmitAPIMail(b.T.Context(), ledger.NewID(), &gate.APIMail{
		Caller: egress.Caller{Agent: b.Agent}, Format: "resend", IdempotencyKey: "a", DeduplicationWindow: 23 * time.Hour,
		Request: &upstream.Request{Method: "POST", Origin: upstream.Origin{UsesTLS: true, Host: "api.test", Port: 443}, Header: header, Body: body, SHA256: chain.Sum(body)},
		Mails:   []mime.Mail{{Envelope: mime.Envelope{From: "agent@corp.example", To: []mime.Address{gatetest.InternalAddress}}, Message: message}},
	}, item.Request{Method: "POST", URL: "https://api.test/emails", Header: header})
	gatetest.RequireNoError(b.T, err)
	return receipt, d
}

func TestReplayChecksPolicyAndDeduplicationWindow(t *testing.T) {
	applyPolicy := func(source string) func(*gatetest.Fixture) {
		return func(b *gatetest.Fixture) {
			gatetest.RequireNoError(b.T, b.Gate.ApplyPolicy(b.T.Context(), "policy.yaml", []byte(source)))
		}
	}
	for name, c := range map[string]struct {
		change   func(*gatetest.Fixture)
		expected egress.Cause
	}{
		"unchanged":     {func(b *gatetest.Fixture) { b.RunMaintenanceAfter(time.Minute) }, ""},
		"denied sender": {applyPolicy(gatetest.BasePolicy + "allowed_senders: [other@corp.example]"), egress.DeniedByPolicy},
		"new hold":      {applyPolicy("{}"), egress.DuplicateOfUnconfirmed},
		"paused": {func(b *gatetest.Fixture) {
			_, err := b.Queue.PauseSending(b.T.Context(), "", egress.Reviewer{Name: "reviewer"}, "")
			gatetest.RequireNoError(b.T, err)
		}, egress.DuplicateOfUnconfirmed},
		"backward step": {func(b *gatetest.Fixture) {
			b.RunMaintenanceAfter(23*time.Hour + 30*time.Minute)
			b.RestartAfterDowntime(-10 * time.Hour)
		}, egress.DuplicateOfUnconfirmed},
	} {
		t.Run(name, func(t *testing.T) {
			b := gatetest.NewFixture(t, "")
			first, _ := submitIdempotentMail(b)
			b.SimulateDelivery(first.ID, item.ResultUnknown)
			c.change(b)
			receipt, d := submitIdempotentMail(b)
			if receipt.Refusal.Cause != c.expected || (d != nil) != (c.expected == "") {
				t.Errorf("cause is %q and replay is %v, expected cause %q", receipt.Refusal.Cause, d != nil, c.expected)
			}
			if it := b.LoadItem(first.ID); it.State != item.Unknown || !slices.Contains(it.Results, item.ResultUnknown) {
				t.Errorf("the original is %s, expected unknown", it.State)
			}
		})
	}
}

func TestSMTPCopyOfUnconfirmedMailIsRefused(t *testing.T) {
	const other = "ops@corp.example"
	for _, c := range []struct {
		first, second item.Result
		expected      string
	}{
		{item.ResultDelivered, item.ResultDelivered, "duplicate queued"},
		{item.ResultDelivered, item.ResultPending, "duplicate queued"},
		{item.ResultDelivered, item.ResultBounced, "copy-of-unconfirmed"},
		{item.ResultPending, item.ResultBounced, "copy-of-unconfirmed"},
		{item.ResultUnknown, item.ResultUnknown, "copy-of-unconfirmed"},
		{item.ResultBounced, item.ResultBounced, "queued"},
	} {
		b := gatetest.NewFixture(t, "")
		message := gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "One.")
		d, err := b.Queue.BeginDelivery(b.SubmitAndExpect("queued", message, gatetest.InternalAddress, other))
		gatetest.RequireNoError(t, err)
		gatetest.RequireNoError(t, d.Commit(t.Context(), d.Item.PayloadSHA256, ""))
		gatetest.RequireNoError(t, d.RecordResults(egress.UpstreamReply, []queue.Reply{{Result: c.first}, {Result: c.second}}))
		b.SubmitAndExpect(c.expected, message, gatetest.InternalAddress, other)
	}
}
