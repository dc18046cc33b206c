package dispatch

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/upstream"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/mime/mailapi"
)

func TestServiceUnavailableIsRetryableOnlyWhereDocumented(t *testing.T) {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/retry-after" {
			w.Header().Set("Retry-After", "5")
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer provider.Close()
	authority := provider.Listener.Addr().String()
	origin, err := upstream.ParseOrigin(false, authority)
	requireNoError(t, err)
	services := gatetest.OpenServices(t, t.TempDir(), ledger.Options{}, fmt.Sprintf("internal_domains: [corp.example]\nallow_hosts: [%q]\ndisable: [follows-hold]", authority))
	sender := &APISender{
		Ledger: services.Ledger, Queue: services.Queue, Gate: services.Gate, Client: upstream.NewClient(upstream.ClientConfig{}),
	}
	for i, c := range []struct {
		format, target string
		to             mime.Address
		expected       item.State
	}{
		{"resend", "/retry-after", "a@corp.example", item.Unknown},
		{"resend", "/retry-after", "a@stranger.example", item.Unknown},
		{"graph", "/", "b@corp.example", item.Unknown},
		{"graph", "/", "b@stranger.example", item.Unknown},
		{"graph", "/retry-after", "c@corp.example", item.Failed},
		{"graph", "/retry-after", "c@stranger.example", item.Queued},
	} {
		envelope := mime.Envelope{From: "agent@corp.example", To: []mime.Address{c.to}}
		format, err := mailapi.LookupByName(c.format)
		requireNoError(t, err)
		call, err := format.Parse(mailapi.Request{Method: "POST", URL: &url.URL{Path: c.target}, Body: []byte("{}")})
		requireNoError(t, err)
		receipt, _, err := sender.Submit(t.Context(), &gate.APIMail{
			Caller: egress.Caller{Agent: "support"}, Format: c.format,
			Request: &upstream.Request{Origin: origin, Method: "POST", Host: authority, Target: c.target, Header: http.Header{}, Body: []byte("{}"), SHA256: chain.Sum([]byte("{}"))},
			Mails:   []mime.Mail{{Envelope: envelope, Message: &mime.Message{From: []mime.Address{envelope.From}, To: envelope.To}}},
		}, call)
		requireNoError(t, err)
		if receipt.State == item.Held {
			_, err := services.Approvals.ApplyDecision(t.Context(), approval.Decision{ID: receipt.ID, Action: approval.ActionApprove, Reviewer: egress.Reviewer{Name: "reviewer"}})
			requireNoError(t, err)
			d, err := services.Queue.BeginDelivery(receipt.ID)
			requireNoError(t, err)
			requireNoError(t, sender.Deliver(t.Context(), d))
			receipt.State = d.Item.State
		}
		if receipt.State != c.expected {
			t.Errorf("case %d: the state is %s, expected %s", i, receipt.State, c.expected)
		}
	}
}
