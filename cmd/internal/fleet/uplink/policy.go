package uplink

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/policy"
	"github.com/outseal/outseal/policy/strictyaml"
)

// hubPolicyTable maps a hub's key to its latest policy.
var hubPolicyTable = ledger.NewTable[fleet.PolicyVersion]("hub-policy")

func formatPolicyName(v fleet.PolicyVersion) string { return fmt.Sprintf("hub policy %d", v.Number) }

// ApplyLocalPolicy applies source, or the hub's latest stored policy if source has no keys. It does not contact the hub, so
// an outage cannot weaken the policy.
func (u *Uplink) ApplyLocalPolicy(ctx context.Context, name string, source []byte) error {
	u.policyMu.Lock()
	defer u.policyMu.Unlock()
	var latest fleet.PolicyVersion
	if err := u.ledger.View(func(r *ledger.Reader) error {
		latest, _ = hubPolicyTable.Get(r, []byte(u.Token.HubKey))
		return nil
	}); err != nil {
		return err
	}
	hasLocalPolicy := strictyaml.HasKeys(source)
	if !hasLocalPolicy && latest.Number != 0 {
		name, source = formatPolicyName(latest), latest.Source
	}
	err := u.services.Gate.ApplyPolicy(ctx, name, source)
	if err == nil {
		u.hasLocalPolicy = hasLocalPolicy
	}
	return err
}

// applyHubPolicy stores the version even if a local policy overrides it, in case the local file is later emptied.
func (u *Uplink) applyHubPolicy(ctx context.Context, input []byte) error {
	var v fleet.PolicyVersion
	if err := json.Unmarshal(input, &v); err != nil {
		return err
	}
	if _, err := policy.Parse(formatPolicyName(v), v.Source); err != nil {
		return err
	}
	u.policyMu.Lock()
	defer u.policyMu.Unlock()
	if err := u.ledger.Update(ctx, func(tx *ledger.Tx) error {
		hubPolicyTable.Put(tx, []byte(u.Token.HubKey), v)
		return nil
	}); err != nil {
		return err
	}
	if u.hasLocalPolicy {
		return errors.New("this sidecar has a policy file of its own")
	}
	return u.services.Gate.ApplyPolicy(ctx, formatPolicyName(v), v.Source)
}

// IsHubPolicy reports whether source is the latest policy that the hub sent.
func (u *Uplink) IsHubPolicy(source []byte) (bool, error) {
	return ledger.Read(u.ledger, func(r *ledger.Reader) bool {
		latest, found := hubPolicyTable.Get(r, []byte(u.Token.HubKey))
		return found && bytes.Equal(latest.Source, source)
	})
}
