package app

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/outseal/outseal/cmd/internal/policyfile"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/policy/strictyaml"
)

const policyPollInterval = 250 * time.Millisecond

// policyHasKeysTable stores whether the policy file that was last applied had any setting.
var policyHasKeysTable = ledger.NewTable[bool]("policy-has-keys")

var errEmptyPolicy = errors.New("the policy file is empty, and the previous one was not; write `{}` to drop all of its settings")

// watchPolicy applies the policy file now and whenever it changes. It compares
// bytes, which also follows a Kubernetes ConfigMap's changing links.
func (s *sidecar) watchPolicy(ctx context.Context) error {
	path := string(s.config.Policy)
	if path == "" {
		return s.applyPolicyFile(ctx, "", nil)
	}
	reader := policyfile.NewReader(path)
	s.app.addStopFunc(func(context.Context) error { return reader.Close() })
	recorded, err := reader.WaitAndRead(ctx)
	if err != nil {
		return s.config.WrapSettingError("policy", err)
	}
	if err := s.applyPolicyFile(ctx, path, recorded); err != nil {
		return err
	}
	s.warnOfUnknownAgents()
	previous := recorded
	s.app.runPeriodically(policyPollInterval, "reloading the policy", func(ctx context.Context) error {
		source, err := reader.ReadIfChanged(recorded)
		if errors.Is(err, policyfile.ErrBeingWritten) {
			previous = recorded
			return nil
		} else if err != nil {
			return err
		}
		// A script can close the file between two appends, so the content must be identical in two polls.
		isStable := bytes.Equal(source, previous)
		previous = source
		if !isStable || bytes.Equal(source, recorded) {
			return nil
		}
		err = s.applyPolicyFile(ctx, path, source)
		if _, rejected := errors.AsType[*strictyaml.Error](err); err == nil || rejected {
			recorded = source
		}
		if err == nil {
			s.logger.Info("policy reloaded", "file", path)
			s.warnOfUnknownAgents()
		}
		return err
	})
	return nil
}

// applyPolicyFile rejects an empty file that would replace settings, because a failed generator outputs one.
func (s *sidecar) applyPolicyFile(ctx context.Context, path string, source []byte) error {
	var hadKeys, isStored bool
	if err := s.services.Ledger.View(func(r *ledger.Reader) error {
		hadKeys, isStored = policyHasKeysTable.Get(r, nil)
		return nil
	}); err != nil {
		return err
	}
	isEmptyFile := path != "" && strictyaml.IsEmpty(source)
	if isEmptyFile && !isStored {
		var err error
		if hadKeys, err = s.derivePolicyHasKeys(ctx); err != nil {
			return err
		}
	}
	if isEmptyFile && hadKeys {
		rejection := &strictyaml.Error{File: path, Err: errEmptyPolicy}
		if err := s.services.Events.Record(ctx, chain.Record{Type: chain.PolicyRejected, Cause: "empty"}, rejection.Error()); err != nil {
			return err
		}
		return rejection
	}
	hasKeys := strictyaml.HasKeys(source)
	if err := s.applyPolicy(ctx, path, source); err != nil || isStored && hasKeys == hadKeys {
		return err
	}
	return s.services.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		policyHasKeysTable.Put(tx, nil, hasKeys)
		return nil
	})
}

// derivePolicyHasKeys computes the policyHasKeysTable value if an earlier version did not store it.
func (s *sidecar) derivePolicyHasKeys(ctx context.Context) (bool, error) {
	source, err := gate.LoadLastPolicySource(ctx, s.services.Ledger)
	if err != nil || !strictyaml.HasKeys(source) {
		return false, err
	}
	if s.uplink == nil {
		return true, nil
	}
	isHubPolicy, err := s.uplink.IsHubPolicy(source)
	return !isHubPolicy, err
}

// warnOfUnknownAgents only warns, since one policy may serve many sidecars.
func (s *sidecar) warnOfUnknownAgents() {
	for _, name := range s.services.Gate.Policy().AgentNames() {
		if _, err := s.agents.ResolveAgent(name); err != nil {
			s.logger.Warn("the policy has settings for an agent that cannot log in here", "agent", name)
		}
	}
}
