package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
)

// loadExternalCheckpoints returns every checkpoint stored outside the data directory.
func (r *Report) loadExternalCheckpoints(ctx context.Context, l *ledger.Ledger, c VerifyOptions) (externalCheckpoints []chain.Checkpoint, err error) {
	var savedTargets anchor.Targets
	var witnessed []byte
	if err := l.View(func(r *ledger.Reader) error {
		savedTargets, witnessed = anchor.LoadTargets(r), anchor.LoadWitnessedCheckpoint(r)
		return nil
	}); err != nil {
		return nil, err
	}
	keyring := l.Signer.Keyring()
	for _, signed := range c.Checkpoints {
		checkpoint, err := keyring.OpenCheckpoint(signed)
		if err != nil {
			return nil, verificationError{err}
		}
		externalCheckpoints = append(externalCheckpoints, checkpoint)
	}
	for _, storeURL := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Stores, savedTargets.Stores)))) {
		found, err := r.readAnchor(ctx, keyring, storeURL, c.TrustedKey)
		switch {
		case err != nil:
			return nil, err
		case len(found) == 0 && slices.Contains(c.Stores, storeURL):
			return nil, newVerificationError("%s has no checkpoint of %s", storeURL, l.Signer.Origin())
		case len(found) == 0:
			r.Warnings = append(r.Warnings, storeURL+" has no checkpoint of this ledger")
		}
		externalCheckpoints = append(externalCheckpoints, found...)
	}
	for _, key := range slices.Concat(c.WitnessKeys, savedTargets.WitnessKeys) {
		_, err := chain.OpenCosignature(witnessed, key)
		var checkpoint chain.Checkpoint
		if err == nil {
			checkpoint, err = keyring.OpenCheckpoint(witnessed)
		}
		switch {
		case err == nil:
			externalCheckpoints = append(externalCheckpoints, checkpoint)
		case slices.Contains(c.WitnessKeys, key):
			return nil, verificationError{err}
		default:
			r.Warnings = append(r.Warnings, err.Error())
		}
	}
	return externalCheckpoints, nil
}

// readAnchor returns a store's checkpoints of the ledger, under each origin that it has had.
func (r *Report) readAnchor(ctx context.Context, keyring *chain.Keyring, storeURL, trusted string) (found []chain.Checkpoint, err error) {
	store, err := anchor.OpenStore(storeURL, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", storeURL, err)
	}
	trustedIndex := slices.IndexFunc(keyring.Keys, func(k chain.Key) bool { return k.PublicKey == strings.TrimSpace(trusted) })
	for i, key := range keyring.Keys {
		if i+1 < len(keyring.Keys) && keyring.Keys[i+1].Origin() == key.Origin() {
			continue
		}
		// Records beyond the maximum size of an origin's last key were lost in a restore.
		var anchoredSize uint64
		err := anchor.WalkCheckpoints(ctx, store, key.Origin(), func(name string, signed []byte) error {
			if c, err := chain.ReadCheckpoint(signed); err == nil && c.Size > key.MaxSize {
				anchoredSize = max(anchoredSize, c.Size)
				return nil
			}
			c, err := keyring.OpenCheckpoint(signed)
			if err != nil {
				return newVerificationError("%s: %w", name, err)
			}
			found = append(found, c)
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("anchor %s: %w", storeURL, err)
		}
		if anchoredSize == 0 {
			continue
		}
		lossMessage := fmt.Sprintf("the ledger was restored from a backup of %d records, but %s had anchored %d; it confirms only the first %d of the backup",
			key.MaxSize, storeURL, anchoredSize, findLargestCheckpoint(found).Size)
		// A key holder can present a rewrite as a restore, so only the auditor can accept a restore.
		if 0 <= trustedIndex && trustedIndex <= i {
			return nil, newVerificationError("%s\nhint: if you accept that loss, verify with the key that the restore made: %s", lossMessage, keyring.Keys[i+1].PublicKey)
		}
		r.Warnings = append(r.Warnings, lossMessage)
	}
	return found, nil
}

// verifyCheckpoints loads and verifies the checkpoints without a data directory.
func (o VerifyOptions) verifyCheckpoints(ctx context.Context) ([]chain.Checkpoint, error) {
	keyring, err := chain.NewKeyring(o.TrustedKey)
	if err != nil {
		return nil, err
	}
	origin, notes := keyring.Keys[0].Origin(), o.Checkpoints
	for _, storeURL := range o.Stores {
		store, err := anchor.OpenStore(storeURL, 0)
		before := len(notes)
		if err == nil {
			err = anchor.WalkCheckpoints(ctx, store, origin, func(_ string, signed []byte) error {
				notes = append(notes, signed)
				return nil
			})
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", storeURL, err)
		} else if len(notes) == before {
			return nil, newVerificationError("%s has no checkpoint of %s", storeURL, origin)
		}
	}
	for _, key := range o.WitnessKeys {
		for _, signed := range o.Checkpoints {
			if _, err := chain.OpenCosignature(signed, key); err != nil {
				return nil, verificationError{err}
			}
		}
	}
	checkpoints, err := chain.OpenCheckpoints(notes, o.TrustedKey)
	if err != nil {
		return nil, verificationError{err}
	}
	return checkpoints, nil
}

func findLargestCheckpoint(checkpoints []chain.Checkpoint) (c chain.Checkpoint) {
	for _, other := range checkpoints {
		if other.Size > c.Size {
			c = other
		}
	}
	return c
}
