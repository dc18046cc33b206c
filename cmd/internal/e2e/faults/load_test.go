package faults

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/emersion/go-smtp"

	"github.com/outseal/outseal/cmd/internal/mockserver"
	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger/chain"
)

// loadRequest is a mail or HTTP request that an agent retries until it is acknowledged.
type loadRequest struct {
	sequenceNumber int
	// url is empty for SMTP.
	url, to, body string
	shouldApprove bool
	// messageID is the ID in Outseal's acknowledgement.
	messageID string
}

// loadGenerator simulates agents that use SMTP and the proxy, and verifies the outcomes.
type loadGenerator struct {
	*testenv.ProxyFixture
	mu                           sync.Mutex
	requestCount                 int
	unacknowledged, acknowledged []*loadRequest
	// deliveryCounts counts the payloads that the upstreams received, by digest.
	deliveryCounts map[chain.Digest]int
}

func newLoadGenerator(t *testing.T, args ...string) *loadGenerator {
	l := &loadGenerator{deliveryCounts: map[chain.Digest]int{}}
	arrived := func(data []byte) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.deliveryCounts[chain.Sum(data)]++
	}
	l.ProxyFixture = testenv.NewProxyFixture(t, testenv.LoadTestPolicy, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // The body is buffered in memory.
		arrived(body)
		testenv.RespondWithID(w, r)
	}, "api.resend.com", "tools.example")
	sink, err := mockserver.StartSMTP("127.0.0.1:0", mockserver.SMTPHooks{OnMail: func(m mockserver.Mail) error {
		arrived(m.Data)
		return nil
	}})
	testenv.RequireNoError(t, err)
	t.Cleanup(sink.Close)
	l.Args = append(append(l.Args, "--upstream", sink.URL()), args...)
	return l
}

// takeNextRequest returns an unacknowledged request, or a new one.
func (l *loadGenerator) takeNextRequest() (p *loadRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unacknowledged) > 0 {
		p, l.unacknowledged = l.unacknowledged[0], l.unacknowledged[1:]
		return p
	}
	l.requestCount++
	p = &loadRequest{sequenceNumber: l.requestCount, to: testenv.InternalRecipient, shouldApprove: l.requestCount%20 >= 10}
	size := 4 << 10
	if p.sequenceNumber%50 == 0 {
		size = 300 << 10
	} else if p.sequenceNumber%7 == 0 {
		size = 30 << 10
	}
	if kind := p.sequenceNumber % 10; kind == 1 || kind == 2 {
		p.to = fmt.Sprintf("guest%d@stranger.example", p.sequenceNumber)
	}
	switch text := fmt.Sprintf("Note %d.\r\n%s", p.sequenceNumber, testenv.GenerateFiller(size)); p.sequenceNumber % 10 {
	case 2, 3, 4:
		p.url, p.body = testenv.ResendURL, testenv.BuildResendBody(p.to, text)
	case 5, 6:
		p.url, p.body = "https://tools.example/notes", text
	default:
		p.body = testenv.BuildMail(p.to, "Note", text)
	}
	return p
}

// runWorker sends requests on one SMTP and one HTTP connection until more returns false or a request fails.
func (l *loadGenerator) runWorker(web *http.Client, more func() bool) error {
	mail, err := smtp.Dial(l.Addresses["smtp"])
	if err != nil {
		return err
	}
	defer mail.Close()
	for err == nil && more() {
		p := l.takeNextRequest()
		if p.url == "" {
			err = p.sendBySMTP(mail)
		} else {
			err = p.sendByHTTP(web)
		}
		l.mu.Lock()
		if err == nil {
			l.acknowledged = append(l.acknowledged, p)
		} else {
			l.unacknowledged = append(l.unacknowledged, p)
		}
		l.mu.Unlock()
		if err == nil && p.shouldApprove && p.to != testenv.InternalRecipient && l.RunCommand("approve", p.messageID).ExitCode != 0 {
			err = errors.New("the approval got no answer")
		}
	}
	return err
}

func (r *loadRequest) sendBySMTP(client *smtp.Client) error {
	reply, err := testenv.SendSMTP(client, r.body, r.to)
	r.messageID = testenv.IDPattern.FindString(reply)
	if err == nil && !strings.HasPrefix(reply, "250") && !strings.Contains(reply, testenv.UnknownOriginalText) {
		return errors.New(reply)
	}
	return err
}

func (r *loadRequest) sendByHTTP(client *http.Client) error {
	request, err := http.NewRequest(http.MethodPost, r.url, strings.NewReader(r.body))
	if err != nil {
		return err
	}
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Authorization": {"Bearer " + testenv.AgentKey}, "Outseal-Idempotency-Key": {fmt.Sprint(r.sequenceNumber)},
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if r.url == testenv.ResendURL {
		r.messageID = response.Header.Get("Outseal-Id")
	}
	if strings.Contains(string(body), testenv.UnknownOriginalText) {
		r.messageID = testenv.IDPattern.FindString(string(body))
	} else if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, body)
	}
	return err
}

// sendRequests sends n requests from one agent, unacknowledged ones first.
func (l *loadGenerator) sendRequests(n int) error {
	web := l.NewProxyClient()
	defer web.CloseIdleConnections()
	return l.runWorker(web, func() bool { n--; return n >= 0 })
}

// countDelivered returns the number of distinct payloads that the upstreams received.
func (l *loadGenerator) countDelivered() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.deliveryCounts)
}

func (l *loadGenerator) listMessages(states string) []view.Summary {
	return testenv.DecodeJSONLines[view.Summary](l.T, l.RunCommand("messages", "--limit", "0", "--json", "--state", states).RequireSuccess())
}

// drainAndVerify retries unacknowledged requests, drains the queue, and asserts that nothing was lost, duplicated or sent
// without a record. It counts messages by state.
func (l *loadGenerator) drainAndVerify() map[item.State]int {
	l.T.Helper()
	// Ten more requests include API mail, whose credential requeues the mail that a restart stalled.
	testenv.RequireNoError(l.T, l.sendRequests(len(l.unacknowledged)+10))
	testenv.WaitUntil(l.T, "the queue is empty", func() bool { return len(l.listMessages("queued,sending,stalled")) == 0 })
	stateOf, counts := map[string]item.State{}, map[item.State]int{}
	for _, m := range l.listMessages("sent,held,unknown") {
		stateOf[m.ID.String()] = m.State
	}
	recorded := map[chain.Digest]int{}
	for _, r := range l.ListRecords("--type", "MESSAGE_SENDING,REQUEST_SENDING") {
		recorded[cmp.Or(r.WireSHA256, r.PayloadSHA256)]++
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for digest, copies := range l.deliveryCounts {
		if copies > recorded[digest] {
			l.T.Errorf("%s was sent %d times, with %d records", digest, copies, recorded[digest])
		}
	}
	for _, p := range l.acknowledged {
		state, copies := stateOf[p.messageID], l.deliveryCounts[chain.Sum([]byte(p.body))]
		switch {
		case p.messageID == "" && copies > 0: // The agent is responsible for retrying a non-mail request.
		case p.to != testenv.InternalRecipient && !p.shouldApprove && state != item.Held:
			l.T.Errorf("request %d was never approved, and is %q", p.sequenceNumber, state)
		case state == item.Sent && copies == 1, state == item.Held && copies == 0 && p.to != testenv.InternalRecipient, state == item.Unknown && copies <= 1:
			counts[state]++
		default:
			l.T.Errorf("request %d was acknowledged as %s, is %q and arrived %d times", p.sequenceNumber, p.messageID, state, copies)
		}
	}
	l.RunCommand("verify").RequireSuccess()
	return counts
}
