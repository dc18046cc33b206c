package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outseal/outseal/cmd/internal/app"
	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/fleetsim"
	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/hub/ingest"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/cmd/internal/peer"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
)

const (
	simulatedSidecars = 200
	// mailsPerBatch is one second of a sidecar's share of 20,000 records per second.
	mailsPerBatch = 33
)

func init() {
	scenarios = append(scenarios,
		scenario{"hub-ingest", "Records verified and committed by a hub, from 200 simulated sidecars", workload{connectionCount: simulatedSidecars}, []targetStarter{startHubIngest}},
		scenario{"hub-search", "Searches for 50 messages at a hub that is first filled to --records; only when named", workload{connectionCount: 1, explicitOnly: true}, []targetStarter{startHubSearch}},
		scenario{"hub-approve", "From a vote at the hub until the upstream has the mail", workload{connectionCount: 1, messageBytes: 4 * kb, maxMessages: 20}, []targetStarter{startHubApprove}},
		scenario{"hub-uplink", "smtp-4k without an uplink, with a hub that does no work here, and with one that does", workload{connectionCount: 20, messageBytes: 4 * kb},
			[]targetStarter{defaultVariant.startRelay, startRelayWithMockHub, startRelayWithHub}},
	)
}

var benchReviewer = egress.Reviewer{Name: "bench", Source: "benchmark"}

// runningHub is a hub replica in this process, with a dedicated PostgreSQL server.
type runningHub struct {
	*hub.Service
	url, databaseURL string
	token            fleet.Token
	// monitor monitors PostgreSQL.
	monitor *resourceMonitor
}

func (t *trial) startHub(ctx context.Context) (h runningHub, err error) {
	db, err := peer.StartPostgres(ctx)
	if err != nil {
		return h, err
	}
	t.addCleanup(db.Stop)
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	settings := &config.HubServer{Database: db.URL, Listen: loopbackHost + ":0", StaleAfter: 24 * time.Hour}
	replica, err := app.StartHub(ctx, settings, config.Default(), log)
	if err != nil {
		return h, err
	}
	t.addCleanup(replica.Stop)
	h = runningHub{url: "http://" + replica.Addr("listen"), databaseURL: db.URL, monitor: &resourceMonitor{pid: db.PID(), dir: db.Dir}}
	hubStore, err := store.Open(ctx, db.URL, log)
	if err != nil {
		return h, err
	}
	h.Service = hub.NewService(hubStore)
	stopProfiles, err := startProfiles(t.claimProfilePrefix())
	if err != nil {
		return h, err
	}
	t.addCleanup(func() error {
		hubStore.Close()
		return stopProfiles()
	})
	h.token, err = ingest.CreateEnrolmentToken(ctx, h.Store, "bench", benchReviewer)
	return h, err
}

func (h runningHub) joinSimulatedSidecars(ctx context.Context) (chan *fleetsim.Sidecar, error) {
	transport := &http.Transport{MaxIdleConnsPerHost: simulatedSidecars}
	sidecars := make(chan *fleetsim.Sidecar, simulatedSidecars)
	for range simulatedSidecars {
		s, err := fleetsim.Join(ctx, h.url, h.token, transport)
		if err != nil {
			return nil, err
		}
		sidecars <- s
	}
	return sidecars, nil
}

// replicationClient counts one record per send and uploads the records in batches. Close uploads the remainder.
type replicationClient struct {
	ctx          context.Context
	sidecar      *fleetsim.Sidecar
	idleSidecars chan<- *fleetsim.Sidecar
	pendingCount int
}

func (c *replicationClient) sendMessage() error {
	c.pendingCount++
	if c.pendingCount < mailsPerBatch*fleetsim.RecordsPerMail {
		return nil
	}
	return c.flushRecords()
}

func (c *replicationClient) flushRecords() error {
	records := c.sidecar.GenerateMailRecords(mailsPerBatch)[:c.pendingCount]
	c.pendingCount = 0
	if len(records) == 0 {
		return nil
	}
	return c.sidecar.UploadRecords(c.ctx, records)
}

func (c *replicationClient) Close() error {
	defer func() { c.idleSidecars <- c.sidecar }()
	return c.flushRecords()
}

func startHubIngest(ctx context.Context, t *trial) (benchTarget, error) {
	h, err := t.startHub(ctx)
	if err != nil {
		return benchTarget{}, err
	}
	idle, err := h.joinSimulatedSidecars(ctx)
	dial := func() (client, error) { return &replicationClient{ctx: ctx, sidecar: <-idle, idleSidecars: idle}, nil }
	return benchTarget{"Hub (CPU, memory and disk are PostgreSQL's)", dial, nil, h.monitor}, err
}

func startHubSearch(ctx context.Context, t *trial) (benchTarget, error) {
	h, err := t.startHub(ctx)
	if err != nil {
		return benchTarget{}, err
	}
	if err := h.seedRecords(ctx, t.Records); err != nil {
		return benchTarget{}, err
	}
	search := funcClient(func() error {
		to, agent := fleetsim.FormatRecipient(rand.N(fleetsim.RecipientCount)), fmt.Sprint("agent", rand.N(fleetsim.AgentCount))
		queries := []admin.SearchQuery{
			{Text: string(to)}, {Text: to.Domain()}, {Agent: agent}, {Text: string(to), Agent: agent}, {Text: to.Domain(), State: item.Sent}, {State: item.Held}, {},
		}
		q := queries[rand.N(len(queries))]
		q.Limit = 50
		page, err := admin.SearchMessages.Call(ctx, h, q)
		if err == nil && q.Text == "" && q.Agent == "" && q.State == "" && len(page.Items) == 0 {
			err = errors.New("unfiltered hub search returned no messages")
		}
		return err
	})
	return benchTarget{fmt.Sprintf("Hub, %d records", t.Records), search.dial, nil, h.monitor}, nil
}

// seedRecords adds records through the hub's ingest path. For speed it writes no WAL, which a search does not read, and
// builds the search key index at the end.
func (h runningHub) seedRecords(ctx context.Context, records uint64) error {
	conn, err := pgx.Connect(ctx, h.databaseURL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	start, prepare := time.Now(), `ALTER TABLE terms DROP CONSTRAINT terms_pkey;`
	for _, table := range []string{"records", "messages", "terms"} {
		prepare += `ALTER TABLE ` + table + ` SET UNLOGGED, SET (autovacuum_enabled = false);`
	}
	if _, err := conn.Exec(ctx, prepare); err != nil {
		return err
	}
	if err := h.replicateMailRecords(ctx, records); err != nil {
		return err
	}
	_, err = conn.Exec(ctx, `SET maintenance_work_mem = '1GB'; ALTER TABLE terms ADD PRIMARY KEY (term, message); ANALYZE; CHECKPOINT`)
	fmt.Fprintf(os.Stderr, "filled the hub in %v\n", time.Since(start).Round(time.Second))
	return err
}

func (h runningHub) replicateMailRecords(ctx context.Context, records uint64) error {
	const batchMessageCount = 500
	idle, err := h.joinSimulatedSidecars(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for done := uint64(0); done < records && ctx.Err() == nil; done += batchMessageCount * fleetsim.RecordsPerMail {
		if done > 0 && done%(200*batchMessageCount*fleetsim.RecordsPerMail) == 0 {
			fmt.Fprintf(os.Stderr, "filling the hub: %d of %d records\n", done, records)
		}
		group.Go(func() error {
			s := <-idle
			defer func() { idle <- s }()
			return s.UploadRecords(ctx, s.GenerateMailRecords(batchMessageCount))
		})
	}
	return group.Wait()
}

// startRelayWithUplink is serverVariant.startRelayForDomain for a sidecar with an uplink.
func (t *trial) startRelayWithUplink(ctx context.Context, name, url string, token fleet.Token, domain string) (benchTarget, error) {
	tokenFile := filepath.Join(filepath.Dir(t.pki.files.CA), "hub-token")
	if err := os.WriteFile(tokenFile, []byte(token.Encode()), 0o600); err != nil {
		return benchTarget{}, err
	}
	return serverVariant{name: name}.startRelayForDomain(ctx, t, domain, "--hub", url, "--hub-token-file", tokenFile)
}

func startRelayWithHub(ctx context.Context, t *trial) (benchTarget, error) {
	h, err := t.startHub(ctx)
	if err != nil {
		return benchTarget{}, err
	}
	return t.startRelayWithUplink(ctx, "Outseal, with its hub and PostgreSQL on the same cores", h.url, h.token, trustedDomain)
}

func startRelayWithMockHub(ctx context.Context, t *trial) (benchTarget, error) {
	h, err := fleetsim.StartHub()
	if err != nil {
		return benchTarget{}, err
	}
	t.addCleanup(h.Stop)
	return t.startRelayWithUplink(ctx, "Outseal, with an uplink", h.URL, h.Token, trustedDomain)
}

func startHubApprove(ctx context.Context, t *trial) (benchTarget, error) {
	h, err := t.startHub(ctx)
	if err != nil {
		return benchTarget{}, err
	}
	agent, err := t.startRelayWithUplink(ctx, "", h.url, h.token, "stranger.example")
	if err != nil {
		return benchTarget{}, err
	}
	holdLoad, deliveredCount := workload{connectionCount: 1, maxMessages: (t.Rounds + 1) * t.maxMessages}, agent.receivedCount
	agent.receivedCount = nil
	if _, err := agent.runRound(ctx, holdLoad, time.Hour); err != nil {
		return benchTarget{}, err
	}
	var held []view.Summary
	if err := waitUntil(ctx, func() bool {
		held, err = admin.ListMessages.Call(ctx, h, admin.Query{States: []item.State{item.Held}})
		return len(held) == holdLoad.maxMessages
	}); err != nil {
		return benchTarget{}, err
	}
	var next atomic.Int64
	approve := funcClient(func() error {
		s, before := held[next.Add(1)-1], deliveredCount.Load()
		if _, err := admin.Decide.Call(ctx, h, approval.Decision{ID: s.ID, Action: approval.ActionApprove, Binding: s.Binding, Reviewer: benchReviewer}); err != nil {
			return err
		}
		return waitUntil(ctx, func() bool { return deliveredCount.Load() > before })
	})
	return benchTarget{"Hub and sidecar", approve.dial, deliveredCount, agent.monitor}, nil
}

func waitUntil(ctx context.Context, condition func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	for ctx.Err() == nil && !condition() {
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}
