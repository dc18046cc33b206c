//go:build integration

package hub

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/emersion/go-smtp"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

// startLoadBalancer forwards each request to any reachable replica.
func (f *testFleet) startLoadBalancer() {
	var addresses []string
	for _, r := range f.replicas {
		addresses = append(addresses, r.Addresses["listen"])
	}
	balancer := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", addresses[0] },
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, _ string) (conn net.Conn, err error) {
			for _, i := range rand.Perm(len(addresses)) {
				if conn, err = new(net.Dialer).DialContext(ctx, network, addresses[i]); err == nil {
					break
				}
			}
			return conn, err
		}},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	f.t.Cleanup(balancer.Close)
	f.url = balancer.URL
}

// loadAgent sends mail to a sidecar for as long as the test runs, and counts what is accepted.
type loadAgent struct {
	*testenv.Server
	address       atomic.Pointer[string]
	acceptedCount atomic.Int64
}

func (a *loadAgent) sendUntilCanceled(ctx context.Context) {
	for n := 0; ctx.Err() == nil; n++ {
		if client, err := smtp.Dial(*a.address.Load()); err == nil {
			if reply, _ := testenv.SendSMTP(client, testenv.BuildMail(testenv.InternalRecipient, "Load", fmt.Sprint("Number ", n)), testenv.InternalRecipient); strings.HasPrefix(reply, "250") {
				a.acceptedCount.Add(1)
			}
			client.Close()
		}
		time.Sleep(25 * time.Millisecond)
	}
}

// This test crashes the shared PostgreSQL, so it does not run in parallel.
func TestHubLosesNoDataAfterKill(t *testing.T) {
	f := startTestFleet(t)
	f.addReplica()
	f.startLoadBalancer()
	load, stopLoad := context.WithCancel(t.Context())
	var working sync.WaitGroup
	var agents []*loadAgent
	for i := range 3 {
		a := &loadAgent{Server: f.startSidecar(fmt.Sprint("s", i), testenv.DefaultPolicy+"limits: {recipients: 1000000}")}
		a.address.Store(new(a.Addresses["smtp"]))
		working.Go(func() { a.sendUntilCanceled(load) })
		agents = append(agents, a)
	}
	waitForMailProgress := func() {
		for _, a := range agents {
			before := len(a.SMTPUpstream.ListMails())
			testenv.WaitUntil(t, "mail goes on", func() bool { return len(a.SMTPUpstream.ListMails()) >= before+3 })
		}
	}
	// Each hold is created while a component is down, and approved at the hub after it restarts.
	type hold struct {
		agent       *loadAgent
		id, subject string
	}
	var holds []hold
	holdOne := func() {
		n := len(holds)
		agent, to, subject := agents[(n+1)%3], fmt.Sprintf("person%d@stranger.example", n), fmt.Sprint("Subject: Hold ", n)
		holds = append(holds, hold{agent, agent.SendMailExpectingStatus("held", testenv.BuildMail(to, subject[len("Subject: "):], "Hello."), to), subject})
	}
	copies := func(h hold) (n int) {
		for _, mail := range h.agent.SMTPUpstream.ListMails() {
			n += strings.Count(string(mail.Data), h.subject+"\r\n")
		}
		return n
	}
	approveLast := func() {
		h := holds[len(holds)-1]
		testenv.WaitUntil(t, "the hub has the hold", func() bool { return strings.Contains(f.runCommand("holds").Stdout, h.id) })
		// A second reviewer votes concurrently. Either response may report only that the vote is queued.
		var voting sync.WaitGroup
		voting.Go(func() { f.runCommand("approve", h.id) })
		f.runCommand("approve", h.id)
		voting.Wait()
		testenv.WaitUntil(t, "the hold has left", func() bool { return copies(h) > 0 })
		h.agent.WaitForState(h.id, item.Sent)
	}

	for _, a := range agents {
		waitForMailProgress()
		a.Kill()
		holdOne()
		a.Start()
		a.address.Store(new(a.Addresses["smtp"]))
		approveLast()
	}
	for _, dead := range [][]hubReplica{f.replicas[:1], f.replicas[1:], f.replicas} {
		for _, r := range dead {
			r.Kill()
		}
		holdOne()
		waitForMailProgress()
		if len(dead) == 1 {
			approveLast()
		}
		for _, r := range dead {
			r.start()
		}
	}
	approveLast()
	testenv.RequireNoError(t, getSharedDatabase(t).CrashAndRestart(t.Context(), func() {
		holdOne()
		waitForMailProgress()
	}))
	approveLast()

	stopLoad()
	working.Wait()
	for i, a := range agents {
		f.waitForReplication(fmt.Sprint("s", i), a.Server)
		a.Stop()
		if queued := len(testenv.DecodeJSONLines[struct{}](t, f.runCommand("log", "--ledger", fmt.Sprint("s", i), "--type", "queued", "--json").RequireSuccess())); int64(queued) < a.acceptedCount.Load() {
			t.Errorf("sidecar %d accepted %d messages, and the hub has %d", i, a.acceptedCount.Load(), queued)
		}
	}
	for _, h := range holds {
		if n := copies(h); n != 1 {
			t.Errorf("%s was sent %d times", h.subject, n)
		}
	}
	testenv.AssertContains(t, f.runCommand("verify").RequireSuccess(), "3 ledgers")
	f.waitForHubRecords("hub-ledger-diverged,hub-batch-refused")
}
