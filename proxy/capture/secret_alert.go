package capture

import (
	"slices"
	"sync"
	"uuid"

	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/modelapi"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// maxAlertedSecrets bounds alertedSecrets. Above this limit the set is cleared, and alerts repeat.
const maxAlertedSecrets = 10_000

// alertedSecrets prevents an alert on each turn of a conversation.
type alertedSecrets struct {
	mu   sync.Mutex
	keys map[alertKey]bool
}

type alertKey struct{ agent, run, placeholder string }

// addSecrets returns the distinct labels of the request's certain secrets that were not in the set.
func (a *alertedSecrets) addSecrets(r *gate.ProxyRequest) (labels []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.keys == nil || len(a.keys) >= maxAlertedSecrets {
		a.keys = map[alertKey]bool{}
	}
	for _, secret := range r.Prompt.Secrets {
		key := alertKey{r.Caller.Agent, r.Caller.RunID, secret.Placeholder}
		if secret.IsUncertain || a.keys[key] {
			continue
		}
		a.keys[key] = true
		if !slices.Contains(labels, secret.Label) {
			labels = append(labels, secret.Label)
		}
	}
	return labels
}

// AlertOnSecrets records SECRET_IN_PROMPT once for each secret, agent and run. requestID is the request's first record.
func (rc *Recorder) AlertOnSecrets(r *gate.ProxyRequest, requestID uuid.UUID) {
	if r.Prompt == nil || len(r.Prompt.Secrets) == 0 {
		return
	}
	labels := rc.alertedSecrets.addSecrets(r)
	if len(labels) == 0 {
		return
	}
	format, _, _ := modelapi.DetectFormat(r.Request.Method, r.Request.Target)
	record := chain.Record{
		Type: chain.SecretInPrompt, Actor: "agent:" + r.Caller.Agent, Agent: r.Caller.Agent, Run: r.Caller.RunID, Ref: requestID,
		Channel: string(format), Host: r.Request.Origin.Host, PayloadSHA256: r.Request.SHA256, ObservedRules: labels,
	}
	if err := rc.opts.Ledger.UpdateAsync(func(tx *ledger.Tx) error {
		record = tx.Append(record)
		return nil
	}); err != nil {
		rc.opts.Log.Error("a secret in a prompt was not recorded", "request", requestID, "error", err)
	}
	rc.opts.Events.LogAlert(record)
}
