package anchor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/outseal/outseal/ledger/anchor"
)

func TestDirectoryStoreCheckpointLayout(t *testing.T) {
	l, store := openLedger(t, t.TempDir()), openDirectoryStore(t)
	var expected, actual []string
	for range 3 {
		appendRecords(t, l, "a", "b")
		expected = append(expected, fmt.Sprintf("%s/checkpoints/0000/0000/%04d", l.Signer.Origin(), l.Size()))
		// The second publisher is a restart without new records.
		for range 2 {
			publisher, events := newPublisher(l, anchor.NewCheckpointAnchor(store))
			if err := publisher.PublishCheckpoint(t.Context()); err != nil || len(*events) != 0 {
				t.Fatalf("PublishCheckpoint: error %v, events %v", err, *events)
			}
		}
	}
	requireNoError(t, os.WriteFile(filepath.Join(store.Name(), expected[0]+".tmp"), nil, 0o600))
	requireNoError(t, anchor.WalkCheckpoints(t.Context(), store, l.Signer.Origin(), func(name string, signed []byte) error {
		actual = append(actual, name)
		checkpoint, err := l.Signer.Keyring().OpenCheckpoint(signed)
		if err == nil {
			_, err = l.Verify(t.Context(), checkpoint)
		}
		return err
	}))
	if !slices.Equal(actual, expected) {
		t.Errorf("checkpoints %v, expected %v", actual, expected)
	}
}
