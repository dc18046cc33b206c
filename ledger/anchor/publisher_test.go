package anchor_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openLedger(t *testing.T, dir string) *ledger.Ledger {
	t.Helper()
	l, err := ledger.Open(dir, ledger.Options{CreateIfMissing: true})
	requireNoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// appendRecords appends one record for each of details, which becomes its content.
func appendRecords(t *testing.T, l *ledger.Ledger, details ...string) {
	t.Helper()
	requireNoError(t, l.Update(t.Context(), func(tx *ledger.Tx) error {
		for _, detail := range details {
			id := ledger.NewID()
			tx.Append(chain.Record{ID: id, Type: chain.InputRejected, DetailSHA256: tx.PutSmallContent(id, []byte(detail))})
		}
		return nil
	}))
}

func openDirectoryStore(t *testing.T) anchor.Store {
	t.Helper()
	store, err := anchor.OpenStore(filepath.Join(t.TempDir(), "store"), time.Hour)
	requireNoError(t, err)
	return store
}

// newPublisher also returns the types of the events that the publisher records.
func newPublisher(l *ledger.Ledger, anchors ...anchor.Anchor) (*anchor.Publisher, *[]chain.Type) {
	var events []chain.Type
	return anchor.NewPublisher(l, anchors, slog.New(slog.DiscardHandler), func(_ context.Context, r chain.Record, _ string) error {
		events = append(events, r.Type)
		return nil
	}), &events
}

func TestPublisherDetectsRollbackAndFork(t *testing.T) {
	dir, copyDir := t.TempDir(), t.TempDir()
	l, err := ledger.Open(dir, ledger.Options{CreateIfMissing: true})
	requireNoError(t, err)
	appendRecords(t, l, "common")
	requireNoError(t, l.Close())
	requireNoError(t, os.CopyFS(copyDir, os.DirFS(dir)))
	original, fork := openLedger(t, dir), openLedger(t, copyDir)

	anchors := []anchor.Anchor{
		anchor.NewCheckpointAnchor(openDirectoryStore(t)), anchor.NewArchiveAnchor(openDirectoryStore(t)), startWitness(t, original).anchor,
	}
	appendRecords(t, original, "a", "b")
	publisher, _ := newPublisher(original, anchors...)
	requireNoError(t, publisher.PublishCheckpoint(t.Context()))
	// The fork is first shorter than the anchored ledger, then of equal size, then longer.
	for range 4 {
		for _, a := range anchors {
			publisher, events := newPublisher(fork, a)
			if err := publisher.CheckAnchors(t.Context()); err == nil || !strings.Contains(err.Error(), "rolled back or rewritten") {
				t.Errorf("%s, size %d: CheckAnchors returned %v", a.Name(), fork.Size(), err)
			}
			requireNoError(t, publisher.PublishCheckpoint(t.Context()))
			status := publisher.Status()
			if !slices.Equal(*events, []chain.Type{chain.LedgerVerificationFailed}) || status.VerificationError == "" || status.AnchoredCount != 0 {
				t.Errorf("%s: events %v, status %+v", a.Name(), *events, status)
			}
		}
		appendRecords(t, fork, "forked")
	}
	publisher, _ = newPublisher(original, anchors...)
	requireNoError(t, publisher.CheckAnchors(t.Context()))
}

func TestPublisherAlertsOncePerOutageAndRecovers(t *testing.T) {
	l, failing := openLedger(t, t.TempDir()), openDirectoryStore(t)
	requireNoError(t, os.WriteFile(failing.Name(), nil, 0o600))
	publisher, events := newPublisher(l, anchor.NewCheckpointAnchor(failing), anchor.NewCheckpointAnchor(openDirectoryStore(t)))
	requireNoError(t, publisher.CheckAnchors(t.Context()))
	for range 2 {
		appendRecords(t, l, "a")
		requireNoError(t, publisher.PublishCheckpoint(t.Context()))
	}
	if s := publisher.Status(); s.Anchors[0].Error == "" || s.Anchors[0].Size != 0 || s.AnchoredCount != l.Size() || s.VerificationError != "" {
		t.Errorf("status during the outage: %+v", s)
	}
	requireNoError(t, os.Remove(failing.Name()))
	requireNoError(t, publisher.PublishCheckpoint(t.Context()))
	if s := publisher.Status().Anchors[0]; s.Error != "" || s.Size != l.Size() || !slices.Equal(*events, []chain.Type{chain.AnchorDown, chain.AnchorUp}) {
		t.Errorf("after the outage: state %+v, events %v", s, *events)
	}
}
