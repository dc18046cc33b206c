package notify_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/notify"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

const consoleURL, signingKey = "http://localhost:7071", "0123456789abcdef0123456789abcdef"

type receivedRequest struct {
	header  http.Header
	body    []byte
	time    time.Time
	payload struct {
		Type string       `json:"type"`
		URL  string       `json:"url"`
		Data chain.Record `json:"data"`
		Text string       `json:"text"`
	}
}

// notifyFixture is the egress services and a loopback endpoint.
type notifyFixture struct {
	t        *testing.T
	services *core.Services
	endpoint notify.Endpoint
	requests chan receivedRequest
	// shouldRedirectNext makes the endpoint respond to one request with a redirect.
	shouldRedirectNext atomic.Bool
}

func newNotifyFixture(t *testing.T) *notifyFixture {
	f := &notifyFixture{t: t, services: gatetest.OpenServices(t, t.TempDir(), ledger.Options{}, ""), requests: make(chan receivedRequest, 100)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if f.shouldRedirectNext.Swap(false) {
			http.Redirect(w, r, "/redirected", http.StatusTemporaryRedirect)
		}
		f.requests <- receivedRequest{header: r.Header, body: body, time: time.Now()}
	}))
	t.Cleanup(server.Close)
	var err error
	f.endpoint, err = notify.NewEndpoint(server.URL, server.Client().Transport)
	f.requireNoError(err)
	return f
}

func (f *notifyFixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *notifyFixture) startConsumer(start func(context.Context, *ledger.Ledger, *event.Recorder) (func(context.Context) error, error)) (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var wg sync.WaitGroup
	stop = func() { cancel(); wg.Wait() }
	f.t.Cleanup(stop)
	run, err := start(ctx, f.services.Ledger, f.services.Events)
	f.requireNoError(err)
	wg.Go(func() {
		if err := run(ctx); err != nil {
			f.t.Error(err)
		}
	})
	return stop
}

func (f *notifyFixture) startWebhook(patterns ...string) (stop func()) {
	events, err := notify.ParseSubscription(patterns...)
	f.requireNoError(err)
	signer, err := webhooks.NewWebhook(base64.StdEncoding.EncodeToString([]byte(signingKey)))
	f.requireNoError(err)
	return f.startConsumer(notify.Webhook{Endpoint: f.endpoint, Events: events, Signer: signer, ConsoleURL: consoleURL}.Start)
}

func (f *notifyFixture) appendRecords(records ...chain.Record) {
	f.requireNoError(f.services.Ledger.Update(f.t.Context(), func(tx *ledger.Tx) error {
		for _, r := range records {
			tx.Append(r)
		}
		return nil
	}))
}

// receiveRequest returns the next request, whose event type must be expectedType. A digest has no event type.
func (f *notifyFixture) receiveRequest(expectedType string) (r receivedRequest) {
	f.t.Helper()
	select {
	case r = <-f.requests:
	case <-time.After(20 * time.Second):
		f.t.Fatalf("timeout waiting for a request of type %q", expectedType)
	}
	f.requireNoError(json.Unmarshal(r.body, &r.payload))
	if r.payload.Type != expectedType {
		f.t.Fatalf("request %s, expected type %q", r.body, expectedType)
	}
	return r
}

func TestWebhookHasStandardSignatureAndUniqueID(t *testing.T) {
	f, messageID := newNotifyFixture(t), ledger.NewID()
	f.startWebhook("message.held", "approval.requested")
	f.appendRecords(chain.Record{Type: chain.MessageHeld, Message: messageID})
	previousID := ""
	for _, eventType := range []string{"message.held", "approval.requested"} {
		r := f.receiveRequest(eventType)
		id, mac := r.header.Get("Webhook-Id"), hmac.New(sha256.New, []byte(signingKey))
		mac.Write([]byte(id + "." + r.header.Get("Webhook-Timestamp") + "." + string(r.body)))
		if expected := "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil)); r.header.Get("Webhook-Signature") != expected {
			t.Errorf("header %v, expected the signature %s", r.header, expected)
		}
		if id == previousID || strings.Contains(id, ".") {
			t.Errorf("webhook-id %q is a duplicate or contains a dot", id)
		}
		if r.payload.Data.Message != messageID || r.payload.URL != consoleURL+"/messages/"+messageID.String() {
			t.Errorf("body %s does not reference message %s", r.body, messageID)
		}
		previousID = id
	}
}

func TestWebhookRetriesRedirectWithSameIDInOrder(t *testing.T) {
	f := newNotifyFixture(t)
	f.shouldRedirectNext.Store(true)
	f.startWebhook("message.*", "alert.*")
	f.appendRecords(chain.Record{Type: chain.MessageHeld}, chain.Record{Type: chain.MessageDenied})
	if first, retry := f.receiveRequest("message.held"), f.receiveRequest("message.held"); first.header.Get("Webhook-Id") != retry.header.Get("Webhook-Id") {
		t.Errorf("webhook-id changed from %v to %v", first.header, retry.header)
	}
	f.receiveRequest("message.denied")
	f.receiveRequest("alert.notice_down")
}

func TestWebhookCursorStartsAtNextRecordAndPersists(t *testing.T) {
	f := newNotifyFixture(t)
	f.appendRecords(chain.Record{Type: chain.MessageHeld})
	stop := f.startWebhook("message.*")
	stop()
	f.appendRecords(chain.Record{Type: chain.MessageDenied})
	f.startWebhook("message.*")
	f.receiveRequest("message.denied")
}
