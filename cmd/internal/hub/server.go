package hub

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/ingest"
	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
)

// NewHandler serves the fleet protocol, health checks and metrics, and passes other requests to console.
func NewHandler(db *store.Store, console http.Handler) http.Handler {
	mux, sidecars := http.NewServeMux(), &ingest.Handler{Store: db, RPC: &rpc.Client{Store: db}}
	sidecars.RegisterRoutes(mux)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if db.DB.Ping(r.Context()) != nil {
			http.Error(w, store.DatabaseErrorText, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(metricsCollector{db})
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 2}))
	mux.Handle("/", console)
	return mux
}

// gauges are read from the database, so every replica reports the same values.
var gauges = []struct {
	desc *prometheus.Desc
	sql  string
}{
	{
		prometheus.NewDesc("outseal_hub_ledgers", "Sidecars' ledgers by state.", []string{"state"}, nil),
		`SELECT s, count(id) FROM unnest('{live,stale,retired}'::text[]) AS s LEFT JOIN ledgers ON state = s AND id > 0 GROUP BY s`,
	}, {
		prometheus.NewDesc("outseal_hub_ledger_problems", "Ledgers, not retired, that have diverged, whose last batch was refused, or that are behind.", []string{"problem"}, nil),
		`SELECT 'diverged', count(*) FROM ledgers WHERE state <> 'retired' AND ` + store.IsDisputedSQL + `
			UNION ALL SELECT 'refused', count(*) FROM ledgers WHERE state <> 'retired' AND refused <> ''
			UNION ALL SELECT 'behind', count(*) FROM ledgers WHERE state <> 'retired' AND told > size`,
	}, {
		prometheus.NewDesc("outseal_hub_pauses", "Fleet-wide pauses, by a person or by the recipient limit.", []string{"cause"}, nil),
		`SELECT 'limit', count(*) FROM pauses WHERE ledger = 0 AND author = '` + recipientLimitAuthor + `'
			UNION ALL SELECT 'person', count(*) FROM pauses WHERE ledger = 0 AND author <> '` + recipientLimitAuthor + `'`,
	}, {
		prometheus.NewDesc("outseal_hub_commands", "Commands that have no outcome yet.", []string{"state"}, nil),
		`SELECT s, count(id) FROM unnest('{queued,delivered}'::text[]) AS s LEFT JOIN commands ON state = s AND ` + rpc.PendingCommandSQL + ` GROUP BY s`,
	},
}

type metricsCollector struct{ store *store.Store }

func (metricsCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, g := range gauges {
		descs <- g.desc
	}
}

func (c metricsCollector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for _, g := range gauges {
		rows, err := store.QueryStructs[struct {
			Label string
			Value float64
		}](ctx, c.store.DB, g.sql)
		if err != nil {
			metrics <- prometheus.NewInvalidMetric(g.desc, &fleet.StatusError{Status: http.StatusServiceUnavailable, Message: store.DatabaseErrorText})
		}
		for _, row := range rows {
			metrics <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, row.Value, row.Label)
		}
	}
}
