package anchor_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
)

type archiveCollector struct {
	contents []string
	segments [][]byte
}

func (c *archiveCollector) HandleContent(_ chain.ContentRef, data []byte) error {
	c.contents = append(c.contents, string(data))
	return nil
}

func (c *archiveCollector) HandleRecords(lines []byte) error {
	c.segments = append(c.segments, lines)
	return nil
}

func TestArchiveHasNoGapsOrDuplicates(t *testing.T) {
	l, store := openLedger(t, t.TempDir()), openDirectoryStore(t)
	batches := [][]string{{"a", "b"}, {"c"}, {"d", "e"}}
	for _, details := range batches {
		appendRecords(t, l, details...)
		publisher, _ := newPublisher(l, anchor.NewArchiveAnchor(store))
		requireNoError(t, publisher.PublishCheckpoint(t.Context()))
	}
	var expectedLines []byte
	requireNoError(t, l.ScanRecords(t.Context(), 1, l.Size(), func(_ uint64, line []byte) error {
		expectedLines = append(append(expectedLines, line...), '\n')
		return nil
	}))
	var c archiveCollector
	requireNoError(t, anchor.ReadArchive(t.Context(), store, l.Signer.Origin(), &c))
	if len(c.segments) != len(batches) || !bytes.Equal(slices.Concat(c.segments...), expectedLines) || !slices.Equal(c.contents, slices.Concat(batches...)) {
		t.Errorf("contents %q, segments %q; expected the records %q", c.contents, c.segments, expectedLines)
	}

	digest := chain.Sum([]byte("e"))
	fetched, err := anchor.FetchContent(t.Context(), store, l.Signer.Origin(), []uint64{l.Size()}, func(d chain.Digest) bool { return d == digest })
	if err != nil || len(fetched) != 1 || string(fetched[digest]) != "e" {
		t.Errorf("FetchContent = %q, %v", fetched, err)
	}

	paths, err := filepath.Glob(filepath.Join(store.Name(), l.Signer.Origin(), "segments/0000/0000/*"))
	if err != nil || len(paths) != len(batches) {
		t.Fatalf("segment files %v, error %v", paths, err)
	}
	requireNoError(t, errors.Join(os.Chmod(paths[1], 0o600), os.Truncate(paths[1], 20)))
	if err := anchor.ReadArchive(t.Context(), store, l.Signer.Origin(), &c); !errors.Is(err, anchor.ErrCorruptSegment) {
		t.Errorf("ReadArchive of a truncated segment returned %v", err)
	}
}
