package approval

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/ledger/chain"
)

// webhookReceiver stores the request bodies that it receives, unless isDown is set.
type webhookReceiver struct {
	*httptest.Server
	isDown atomic.Bool
	mu     sync.Mutex
	bodies []string
}

func startWebhookReceiver(t *testing.T, check func(body []byte, header http.Header) error) *webhookReceiver {
	l := new(webhookReceiver)
	l.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil || l.isDown.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		if err := check(body, r.Header); err != nil {
			t.Error(err)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.bodies = append(l.bodies, string(body))
	}))
	t.Cleanup(l.Close)
	return l
}

func (r *webhookReceiver) getReceivedBodies() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.bodies, "\n")
}

func TestWebhooksAreSignedAndRetriedAfterRestart(t *testing.T) {
	t.Parallel()
	const secret = "whsec_" + "b3V0c2VhbCB0ZXN0IHNlY3JldCBvZiBubyB3b3J0aA=="
	verifier, err := webhooks.NewWebhook(secret)
	testenv.RequireNoError(t, err)
	hook := startWebhookReceiver(t, verifier.Verify)
	hook.isDown.Store(true)
	s := testenv.StartServer(t, testenv.DefaultPolicy, "--config", testenv.WriteTempFile(t, "outseal.yaml", fmt.Sprintf(
		"webhooks:\n  - {url: '%s/secret-path', secret_file: %s, events: [approval.*, message.sent, alert.*]}\n",
		hook.URL, testenv.WriteTempFile(t, "secret", secret+"\r\n"))))
	id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Private subject", "Hello."), testenv.ExternalRecipient)
	s.RunCommand("approve", id).RequireSuccess()
	s.WaitForState(id, "sent")
	testenv.WaitUntil(t, "the outage is recorded", func() bool { return len(s.ListRecords("--type", "NOTICE_DOWN")) == 1 })
	s.Kill()
	hook.isDown.Store(false)
	s.Start()
	testenv.WaitUntil(t, "all is heard", func() bool { return strings.Count(hook.getReceivedBodies(), "\n") >= 3 })

	var names []string
	for _, e := range testenv.DecodeJSONLines[struct {
		Type string
		Data chain.Record
	}](t, hook.getReceivedBodies()) {
		if e.Data.Message.String() == id {
			names = append(names, e.Type)
		}
	}
	if !slices.Equal(names, []string{"approval.requested", "approval.approved", "message.sent"}) || strings.Contains(hook.getReceivedBodies(), "Private") {
		t.Errorf("the webhook heard:\n%s", hook.getReceivedBodies())
	}
	testenv.AssertContains(t, hook.getReceivedBodies(), "alert.notice_down")
	s.Stop()
	s.AssertNotStored("secret-path")
}

func TestNotificationsAreBatched(t *testing.T) {
	t.Parallel()
	slack := startWebhookReceiver(t, func(body []byte, _ http.Header) error { return json.Unmarshal(body, new(struct{ Text string })) })
	s := testenv.StartServer(t, testenv.DefaultPolicy, "--notify-email", "owner@corp.example", "--notify-interval", "1000h", "--notify-slack-file", testenv.WriteTempFile(t, "slack", slack.URL))
	for i := range 5 {
		to := fmt.Sprintf("guest%d@stranger.example", i)
		s.SendMailExpectingStatus("held", testenv.BuildMail(to, "<!channel>", "Hello."), to)
	}
	s.Stop()
	s.Args = append(s.Args, "--notify-interval", "10ms")
	s.Start()
	notice := string(s.SMTPUpstream.WaitForMails(1)[0].Data)
	testenv.AssertContains(t, notice, "Subject: Outseal: 5 new for approval", "5 x held: new-recipient (agent default)", "Auto-Submitted: auto-generated", "Review: http://")
	testenv.WaitUntil(t, "Slack is told", func() bool { return strings.Contains(slack.getReceivedBodies(), "5 new for approval") })
	if len(s.ListRecords("--type", "NOTICE_SENT")) != 1 || strings.Contains(slack.getReceivedBodies(), "channel") {
		t.Errorf("Slack heard %s", slack.getReceivedBodies())
	}
}

func TestWebhookRetriesCauseNoAlertLoop(t *testing.T) {
	t.Parallel()
	var tried, receivedEvents sync.Map
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var e struct{ Data chain.Record }
		if _, again := tried.LoadOrStore(r.Header.Get("Webhook-Id"), true); !again || json.NewDecoder(r.Body).Decode(&e) != nil {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		receivedEvents.Store(e.Data.Message.String(), true)
	}))
	defer hook.Close()
	s := testenv.StartServer(t, testenv.DefaultPolicy, "--config", testenv.WriteTempFile(t, "outseal.yaml",
		fmt.Sprintf("webhooks: [{url: '%s', secret_file: %s}]", hook.URL, testenv.WriteTempFile(t, "secret", "b3V0c2VhbCB0ZXN0IHNlY3JldA=="))))
	for _, to := range []string{"one@stranger.example", "two@stranger.example"} {
		id := s.SendMailExpectingStatus("held", testenv.BuildMail(to, "Hello", "Hello."), to)
		testenv.WaitUntil(t, "the hold is heard of", func() bool { _, ok := receivedEvents.Load(id); return ok })
	}
	if outages := s.ListRecords("--type", "NOTICE_DOWN"); len(outages) != 2 {
		t.Errorf("two refused notices caused %d alerts", len(outages))
	}
}
