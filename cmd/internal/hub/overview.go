package hub

import (
	"context"
	"strconv"
	"time"

	"github.com/outseal/outseal/cmd/internal/hub/ingest"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

// getOverview omits destinations, because the hub stores no addresses.
func (s *Service) getOverview(ctx context.Context, days int) (admin.Overview, error) {
	v := admin.NewOverview(time.Now(), days)
	rows, err := store.QueryStructs[struct {
		Kind, Name  string
		PeriodStart time.Time
		Count       int
	}](ctx, s.Store.DB, `SELECT kind, name, at, sum(n)::bigint FROM counts WHERE kind IN ($1, $2) AND at >= $3 AND at < $4 GROUP BY 1, 2, 3`,
		ingest.VolumeCounterKind, ingest.WaitCounterKind, v.Start, v.Start.Add(time.Duration(len(v.Periods))*v.PeriodDuration))
	if err != nil {
		return v, err
	}
	for _, row := range rows {
		for _, volume := range []*admin.MessageCounts{&v.Total, &v.Periods[row.PeriodStart.Sub(v.Start)/v.PeriodDuration]} {
			*selectCounter(volume, row.Name) += row.Count
		}
	}
	v.Rules, err = store.QueryStructs[admin.NamedCount](ctx, s.Store.DB,
		`SELECT name, sum(n)::bigint FROM counts WHERE kind = $1 AND at >= $2 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 200`, ingest.RuleCounterKind, v.Start)
	return v, err
}

// selectCounter returns the counter of v for name, which is a record type or a wait bucket index.
func selectCounter(v *admin.MessageCounts, name string) *int {
	if n := v.SelectCounter(chain.Type(name)); n != nil {
		return n
	}
	class, _ := strconv.Atoi(name)
	return &v.WaitBuckets[min(class, len(v.WaitBuckets)-1)]
}
