package hub

import (
	"context"
	"fmt"
	"time"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/policy"
	"github.com/outseal/outseal/policy/strictyaml"
)

// MaxPolicyBytes bounds a policy's size, since it is copied into a command for each sidecar.
const MaxPolicyBytes = 1 << 20

// PublishPolicy stores source as the fleet's next policy version. Each sidecar applies or rejects it.
func (f *Fleet) PublishPolicy(ctx context.Context, name string, source []byte, by egress.Reviewer) (number int64, result BroadcastResult, err error) {
	if strictyaml.IsEmpty(source) {
		return 0, result, fmt.Errorf("%w: %s is empty; publish `{}` for the built-in rules alone", egress.ErrInvalid, name)
	}
	if _, err := policy.Parse(name, source); err != nil {
		return 0, result, err
	}
	e := rpc.NewPolicyRequest(0, &by)
	replies, err := f.rpc.CollectReplies[admin.None](ctx, e, rpc.CommandTimeout, func() error {
		return f.store.RunWithFleetLock(ctx, func(t *store.Tx) error {
			if err := t.QueryRow(ctx, `INSERT INTO policies (author, source) VALUES ($1, $2) RETURNING number`, by.Name, append([]byte{}, source...)).Scan(&number); err != nil {
				return err
			}
			r := store.NewOperatorRecord(by, store.PolicyPublished)
			r.Policy, r.Size, e.PolicyVersion.Int64 = chain.Sum(source), int64(len(source)), number
			t.AddRecord(r, fmt.Sprint("version ", number))
			return rpc.BroadcastRequest(t, e, fleet.PolicyVersion{Number: number, Source: source})
		})
	})
	return number, summarizeReplies(replies), err
}

// PolicyVersion is a published policy, with the number of sidecars in each state.
type PolicyVersion struct {
	Number        int64     `json:"version"`
	Author        string    `json:"author"`
	CreatedAt     time.Time `json:"created"`
	SHA256        string    `json:"sha256"`
	AppliedCount  int       `json:"applied"`
	RejectedCount int       `json:"rejected"`
	PendingCount  int       `json:"waiting"`
}

// ListPolicies lists every version, oldest first.
func (f *Fleet) ListPolicies(ctx context.Context) ([]PolicyVersion, error) {
	return store.QueryStructs[PolicyVersion](ctx, f.store.DB, `SELECT number, policies.author, policies.created, encode(sha256(source), 'hex'),
			count(*) FILTER (WHERE state = 'applied'), count(*) FILTER (WHERE state = 'rejected'), count(*) FILTER (WHERE `+rpc.PendingCommandSQL+`)
		FROM policies LEFT JOIN commands ON policy = number GROUP BY number ORDER BY number`)
}

// LoadPolicySource returns the text of version number, or of the latest version if number is 0.
func (f *Fleet) LoadPolicySource(ctx context.Context, number int64) ([]byte, error) {
	found, err := store.QueryColumn[[]byte](ctx, f.store.DB, `SELECT source FROM policies WHERE $1::bigint IN (0, number) ORDER BY number DESC LIMIT 1`, number)
	if err != nil {
		return nil, err
	} else if len(found) == 0 {
		return nil, fmt.Errorf("%w: no such policy version; `outseal hub policy list` names them", egress.ErrInvalid)
	}
	return found[0], nil
}
