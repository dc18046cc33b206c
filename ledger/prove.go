package ledger

import (
	"context"
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/outseal/outseal/ledger/chain"
)

// ProveRecord returns the RFC 6962 inclusion path of record seq in the tree of the first size records.
func (l *Ledger) ProveRecord(size, seq uint64) ([]chain.Digest, error) {
	return l.buildProof(size, func(hashes tlog.HashReader) ([]tlog.Hash, error) {
		return tlog.ProveRecord(int64(size), int64(seq)-1, hashes)
	})
}

// ProveConsistency returns the RFC 6962 proof that the first size records extend the first oldSize.
func (l *Ledger) ProveConsistency(size, oldSize uint64) ([]chain.Digest, error) {
	if oldSize == 0 {
		return nil, nil
	}
	return l.buildProof(size, func(hashes tlog.HashReader) ([]tlog.Hash, error) {
		return tlog.ProveTree(int64(size), int64(oldSize), hashes)
	})
}

func (l *Ledger) buildProof(size uint64, prove func(tlog.HashReader) ([]tlog.Hash, error)) (path []chain.Digest, err error) {
	if size > l.Size() {
		return nil, fmt.Errorf("the ledger has %d records, not %d", l.Size(), size)
	}
	err = l.readWithoutSnapshot(func(r *Reader) error {
		hashes, err := prove(tlog.HashReaderFunc(r.readStoredHashes))
		for _, h := range hashes {
			path = append(path, chain.Digest(h))
		}
		return err
	})
	return path, err
}

func (r *Reader) readStoredHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		level, n := tlog.SplitStoredHashIndex(index)
		root, err := r.readSubtreeRoot(chain.Subtree{Level: level, Index: uint64(n)})
		if err != nil {
			return nil, err
		}
		hashes[i] = tlog.Hash(root)
	}
	return hashes, nil
}

// IsConsistentWith reports whether the records that c covers are a prefix of the ledger.
func (l *Ledger) IsConsistentWith(c chain.Checkpoint) (extends bool, err error) {
	if c.Size > l.Size() {
		return false, nil
	}
	err = l.readWithoutSnapshot(func(r *Reader) error {
		tree, err := chain.LoadTree(c.Size, r.readSubtreeRoot)
		extends = tree.Root() == c.Root
		return err
	})
	return extends, err
}

// Verify checks every record against the next, and against the saved checkpoint and others. The Verifier reports how many
// records were verified.
func (l *Ledger) Verify(ctx context.Context, others ...chain.Checkpoint) (*chain.Verifier, error) {
	saved, err := l.Signer.LoadSavedCheckpoint()
	if err != nil {
		return nil, err
	}
	return l.verifyAgainst(ctx, append(others, saved)...)
}

func (l *Ledger) verifyAgainst(ctx context.Context, checkpoints ...chain.Checkpoint) (*chain.Verifier, error) {
	v := chain.NewVerifier(checkpoints...)
	if err := l.ScanRecords(ctx, 1, l.Size(), func(_ uint64, line []byte) error { return v.AddRecord(line) }); err != nil {
		return v, err
	}
	return v, v.Finish()
}
