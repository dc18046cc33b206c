package http

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

// newStatusSequenceHandler responds with each of statuses in order, then with 200.
func newStatusSequenceHandler(statuses ...int) http.HandlerFunc {
	var requestCount atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		if index := int(requestCount.Add(1)) - 1; index < len(statuses) {
			w.WriteHeader(statuses[index])
			return
		}
		testenv.RespondWithID(w, r)
	}
}

func TestRetryWaitsForInFlightOriginal(t *testing.T) {
	t.Parallel()
	for firstStatus, expected := range map[int]struct {
		status       string
		requestCount int
	}{http.StatusTooManyRequests: {"sent", 2}, http.StatusOK: {"duplicate", 1}} {
		release, respond := make(chan struct{}), newStatusSequenceHandler(firstStatus)
		p := testenv.StartProxyFixture(t, testenv.DefaultPolicy, func(w http.ResponseWriter, r *http.Request) {
			<-release
			respond(w, r)
		}, "api.resend.com")
		body := testenv.BuildResendBody(testenv.InternalRecipient, "The import is done.")
		ctx, cancel := context.WithCancel(t.Context())
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, testenv.ResendURL, strings.NewReader(body))
		testenv.RequireNoError(t, err)
		request.Header = http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {"k1"}}
		go p.NewProxyClient().Do(request) //nolint:errcheck // The client cancels it.
		testenv.WaitUntil(t, "the provider has the request", func() bool { return len(p.Sink.Requests()) == 1 })
		cancel()

		retry, err := http.NewRequestWithContext(t.Context(), http.MethodPost, testenv.ResendURL, strings.NewReader(body))
		testenv.RequireNoError(t, err)
		retry.Header = request.Header
		client := p.NewProxyClient()
		time.AfterFunc(2*time.Second, func() { close(release) })
		response, err := client.Do(retry)
		testenv.RequireNoError(t, err)
		testenv.RequireNoError(t, response.Body.Close())
		testenv.HTTPResponse{T: t, Status: response.StatusCode, Header: response.Header}.RequireStatus(200, expected.status)
		p.RequireRequestCount(expected.requestCount)
	}
}

func TestRetryIsReplayedIfProviderDeduplicates(t *testing.T) {
	t.Parallel()
	p := testenv.StartProxyFixture(t, testenv.DefaultPolicy, newStatusSequenceHandler(500, 429), "api.resend.com")
	body, key := testenv.BuildResendBody(testenv.InternalRecipient, "The import is done."), "Idempotency-Key: k1"
	id := p.SendViaResendAPI(body, key).RequireStatus(500, "failed")

	p.SendViaResendAPI(body, key, "Authorization: Bearer another-account").RequireStatus(403, "refused", "may or may not have been sent")
	p.SendViaResendAPI(body+" ", key).RequireStatus(403, "refused", id)
	p.RunCommand("pause").RequireSuccess()
	p.SendViaResendAPI(body, key).RequireStatus(403, "refused", id)
	p.RunCommand("resume").RequireSuccess()
	p.RequireRequestCount(1)

	// A rejected replay does not determine the outcome of the first attempt.
	p.SendViaResendAPI(body, key).RequireStatus(429, "failed")
	p.WaitForState(id, item.Unknown)
	if actual := p.SendViaResendAPI(body, key).RequireStatus(200, "sent", "provider-7"); actual != id {
		t.Errorf("the replay has id %s, expected %s", actual, id)
	}
	p.SendViaResendAPI(body, key).RequireStatus(200, "duplicate", "provider-7")
	assertRecordTypes(p.Server, id, "QUEUED SENDING UNKNOWN REQUEUED SENDING UNKNOWN REQUEUED SENDING SENT DUPLICATE")
	if actual := p.RequireRequestCount(3)[2].Header.Get("Idempotency-Key"); actual != "k1" {
		t.Errorf("the replay has Idempotency-Key %q", actual)
	}
	p.RunCommand("verify").RequireSuccess()
}

func TestRetryIsRefusedIfProviderDoesNotDeduplicate(t *testing.T) {
	t.Parallel()
	p := testenv.StartProxyFixture(t, testenv.DefaultPolicy, newStatusSequenceHandler(500, 500), "api.resend.com", "api.postmarkapp.com")
	for _, send := range []func() testenv.HTTPResponse{
		func() testenv.HTTPResponse {
			return p.SendViaResendAPI(testenv.BuildResendBody(testenv.InternalRecipient, "One."), "Outseal-Idempotency-Key: k1")
		},
		func() testenv.HTTPResponse {
			return sendByPostmark(p.Server, "/email", newPostmarkMail(testenv.InternalRecipient), "Idempotency-Key: k2")
		},
	} {
		id := send().RequireStatus(500, "failed")
		send().RequireStatus(403, "refused", id, "may or may not have been sent")
		p.RunCommand("close", id).RequireSuccess()
		send().RequireStatus(403, "refused", id, "closed")
	}
	p.RequireRequestCount(2)
}

func TestRetryOfStalledMailReportsNextAttempt(t *testing.T) {
	t.Parallel()
	p := testenv.StartProxyFixture(t, testenv.DefaultPolicy, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer renewed" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}, "api.resend.com")
	body := testenv.BuildResendBody(testenv.ExternalRecipient, "Hello.")
	id := p.SendViaResendAPI(body).RequireStatus(200, "held")
	p.RunCommand("approve", id).RequireSuccess()
	p.WaitForState(id, item.Stalled)
	p.SendViaResendAPI(body, "Authorization: Bearer expired").RequireStatus(502, "failed", "stalled")
	p.SendViaResendAPI(body, "Authorization: Bearer renewed").RequireStatus(200, "held")
	p.WaitForState(id, item.Sent)
}

func newPostmarkMail(to string) string {
	return fmt.Sprintf(`{"From":%q,"To":%q,"Subject":"Hi","TextBody":"Hello."}`, testenv.AgentAddress, to)
}

func sendByPostmark(s *testenv.Server, path, body string, header ...string) testenv.HTTPResponse {
	s.T.Helper()
	return s.FetchViaProxy(http.MethodPost, "https://api.postmarkapp.com"+path, body, append(header, "Content-Type: application/json")...)
}

func TestPostmarkFailuresWithStatus200AreRecorded(t *testing.T) {
	t.Parallel()
	const inactive = `{"ErrorCode":0,"MessageID":"pm-1","Message":"Message OK, but will not deliver to these inactive addresses: ` +
		`gone@corp.example, left@corp.example. Inactive recipients are ones that have generated a hard bounce or a spam complaint."}`
	var response atomic.Value
	p := testenv.StartProxyFixture(t, testenv.DefaultPolicy, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, response.Load()) }, "api.postmarkapp.com")
	for index, c := range []struct{ path, body, response, expected string }{
		{"/email", newPostmarkMail("a@corp.example, Gone@corp.example, left@corp.example"), inactive, "sent failed failed"},
		{"/email/batch", "[" + newPostmarkMail("gone@corp.example, b@corp.example") + "]", "[" + inactive + "]", "failed sent"},
		{"/email", newPostmarkMail("c@corp.example, d@corp.example"), `{"ErrorCode":0,"Message":"not to these inactive addresses: [redacted]"}`, "unknown unknown"},
		{"/email", newPostmarkMail("e@corp.example"), `{"ErrorCode":406,"Message":"Inactive recipient"}`, "failed"},
		{"/email/bulk", `{"From":"agent@corp.example","Subject":"Hi","TextBody":"Hello.","Messages":[{"To":"f@corp.example"}]}`, `{"Id":"b-1","Status":"Failed"}`, "failed"},
	} {
		response.Store(c.response)
		key := fmt.Sprint("Outseal-Idempotency-Key: k", index)
		var results []string
		for _, recipient := range p.GetMessage(sendByPostmark(p.Server, c.path, c.body, key).RequireStatus(200, "failed")).Recipients {
			results = append(results, string(recipient.Result))
		}
		if actual := strings.Join(results, " "); actual != c.expected {
			t.Errorf("case %d: results are %q, expected %q", index, actual, c.expected)
		}
		if strings.Contains(c.expected, "sent") {
			sendByPostmark(p.Server, c.path, c.body, key).RequireStatus(403, "refused", "did not reach all of its recipients")
		}
	}
}

func TestAsteriskTargetIsRefusedForMailAPI(t *testing.T) {
	t.Parallel()
	p := testenv.NewProxyFixture(t, testenv.DefaultPolicy, testenv.RespondWithID, "mail.corp.example")
	p.Args = append(p.Args, "--mail-api", "mail.corp.example:8443=resend")
	p.Start()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodOptions, "https://mail.corp.example:8443", nil)
	testenv.RequireNoError(t, err)
	request.URL.Opaque = "*"
	response, err := p.NewProxyClient().Do(request)
	testenv.RequireNoError(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusBadRequest {
		t.Errorf("status is %d, expected 400", response.StatusCode)
	}
}
