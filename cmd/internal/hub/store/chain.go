package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/proof"
)

// minStoredLevel is the lowest stored level of a Merkle tree. Smaller subtrees are rehashed from their records.
const minStoredLevel = 6

// LedgerHead is the state of the hub's copy of a ledger after its last record.
type LedgerHead struct {
	ID                int64
	Origin, PublicKey string
	AncestorIDs       []int64
	JoinedAt          time.Time
	Size              uint64
	HeadHash, Peaks   []byte
	CanCosign         bool
}

// LockLedger locks the row of ledger id until the transaction ends.
func (t *Tx) LockLedger(id int64) (LedgerHead, error) {
	rows, _ := t.Query(t.Ctx, `SELECT id, origin, key, elders, joined, size, head, peaks, `+CanCosignSQL+` FROM ledgers WHERE id = $1 FOR UPDATE`, id) // The error is reported through rows.
	return pgx.CollectOneRow(rows, pgx.RowToStructByPos[LedgerHead])
}

// loadTree accepts corrupt peaks; the next checkpoint then fails to verify.
func loadTree(size uint64, peaks []byte) chain.Tree {
	tree, _ := chain.LoadTree(size, func(chain.Subtree) (peak chain.Digest, _ error) {
		peaks = peaks[copy(peak[:], peaks):]
		return peak, nil
	})
	return tree
}

// BuildCheckpoint returns the checkpoint of a tree with the stored peaks.
func BuildCheckpoint(origin string, size uint64, peaks []byte) chain.Checkpoint {
	tree := loadTree(size, peaks)
	return chain.Checkpoint{Origin: origin, Size: size, Root: tree.Root()}
}

// PendingAppend buffers, as columns, the records to append to a ledger.
type PendingAppend struct {
	BaseHead LedgerHead
	Tree     chain.Tree
	HeadHash chain.Digest

	recordTypes, agents []string
	lines               [][]byte
	subtreeLevels       []int
	subtreeIndexes      []uint64
	subtreeRoots        [][]byte
}

// BeginAppend returns an empty buffer for the records that follow h.
func (h LedgerHead) BeginAppend() *PendingAppend {
	e := &PendingAppend{BaseHead: h, Tree: loadTree(h.Size, h.Peaks)}
	copy(e.HeadHash[:], h.HeadHash)
	return e
}

// AddRecord appends line, which encodes r.
func (a *PendingAppend) AddRecord(line []byte, r *chain.Record) {
	a.recordTypes, a.agents, a.lines = append(a.recordTypes, SanitizeText(string(r.Type), MaxNameBytes)), append(a.agents, SanitizeText(r.Agent, MaxNameBytes)), append(a.lines, line)
	a.HeadHash = chain.HashRecord(line)
	a.Tree.Append(a.HeadHash, func(subtree chain.Subtree, root chain.Digest) {
		if subtree.Level >= minStoredLevel {
			a.subtreeLevels, a.subtreeIndexes, a.subtreeRoots = append(a.subtreeLevels, subtree.Level), append(a.subtreeIndexes, subtree.Index), append(a.subtreeRoots, append([]byte{}, root[:]...))
		}
	})
}

// WriteRecords copies the records and queues the other statements in b. signed is a checkpoint of exactly the records so
// far, or nil.
func (a *PendingAppend) WriteRecords(t *Tx, b *pgx.Batch, signed []byte) error {
	id, row := a.BaseHead.ID, make([]any, 5)
	if _, err := t.CopyFrom(t.Ctx, pgx.Identifier{"records"}, []string{"ledger", "seq", "type", "agent", "line"},
		pgx.CopyFromSlice(len(a.lines), func(i int) ([]any, error) {
			return append(row[:0], id, int64(a.BaseHead.Size)+int64(i)+1, a.recordTypes[i], a.agents[i], a.lines[i]), nil
		})); err != nil {
		return err
	}
	if len(a.subtreeRoots) > 0 {
		b.Queue(`INSERT INTO subtrees SELECT $1, * FROM unnest($2::int[], $3::bigint[], $4::bytea[])`, id, a.subtreeLevels, a.subtreeIndexes, a.subtreeRoots)
	}
	if signed != nil {
		b.Queue(`INSERT INTO checkpoints VALUES ($1, $2, $3)`, id, a.Tree.Size(), signed)
	}
	var peaks []byte
	for _, peak := range a.Tree.SubtreeRoots() {
		peaks = append(peaks, peak[:]...)
	}
	b.Queue(`UPDATE ledgers SET size = $2, head = $3, peaks = $4, key = $5, seen = now(), refused = '' WHERE id = $1`,
		id, a.Tree.Size(), a.HeadHash[:], peaks, a.BaseHead.PublicKey)
	return nil
}

// CosignCheckpoint returns the hub's C2SP witness signature line for the verified checkpoint c.
func (s *Store) CosignCheckpoint(c chain.Checkpoint) (string, error) {
	signed, err := c.Sign(s.cosigner)
	_, line, _ := strings.Cut(string(signed), "\n\n")
	return line, err
}

// loadSubtreeRoot returns the root of a complete subtree of a ledger's Merkle tree.
func (s *Store) loadSubtreeRoot(ctx context.Context, ledger int64, subtree chain.Subtree) (root chain.Digest, err error) {
	if subtree.Level >= minStoredLevel {
		var stored []byte
		err := s.DB.QueryRow(ctx, `SELECT root FROM subtrees WHERE (ledger, level, index) = ($1, $2, $3)`, ledger, subtree.Level, subtree.Index).Scan(&stored)
		copy(root[:], stored)
		return root, err
	}
	lines, err := QueryColumn[[]byte](ctx, s.DB, `SELECT line FROM records WHERE ledger = $1 AND seq > $2 AND seq <= $3 ORDER BY seq`,
		ledger, subtree.Index<<subtree.Level, (subtree.Index+1)<<subtree.Level)
	if err == nil && len(lines) != 1<<subtree.Level {
		err = fmt.Errorf("the hub lacks record %d", subtree.Index<<subtree.Level+uint64(len(lines))+1)
	}
	var tree chain.Tree
	for _, line := range lines {
		tree.Append(chain.HashRecord(line), nil)
	}
	return tree.Root(), err
}

// HasCheckpointPrefix reports whether the records that c covers are a prefix of a ledger with size records.
func (s *Store) HasCheckpointPrefix(ctx context.Context, ledger int64, size uint64, c chain.Checkpoint) (bool, error) {
	if c.Size > size {
		return false, nil
	}
	tree, err := chain.LoadTree(c.Size, func(subtree chain.Subtree) (chain.Digest, error) { return s.loadSubtreeRoot(ctx, ledger, subtree) })
	return err == nil && tree.Root() == c.Root, err
}

// computeInclusionPath returns the RFC 6962 path of record seq in the tree of the first size records.
func (s *Store) computeInclusionPath(ctx context.Context, ledger int64, size, seq uint64) ([]chain.Digest, error) {
	hashes, err := tlog.ProveRecord(int64(size), int64(seq)-1, tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			level, n := tlog.SplitStoredHashIndex(index)
			root, err := s.loadSubtreeRoot(ctx, ledger, chain.Subtree{Level: level, Index: uint64(n)})
			if err != nil {
				return nil, err
			}
			hashes = append(hashes, tlog.Hash(root))
		}
		return hashes, nil
	}))
	path := []chain.Digest{}
	for _, hash := range hashes {
		path = append(path, chain.Digest(hash))
	}
	return path, err
}

// IsOnlineSQL is true for a ledger while its sidecar's poll is, or may still be, open.
const IsOnlineSQL = `coalesce(polled > now() - interval '40 seconds', false)`

// LoadRecordLines returns the records seqs of a ledger, in ascending order.
func (s *Store) LoadRecordLines(ctx context.Context, ledger int64, seqs []uint64) ([][]byte, error) {
	return QueryColumn[[]byte](ctx, s.DB, `SELECT line FROM records WHERE ledger = $1 AND seq = ANY ($2) ORDER BY seq`, ledger, seqs)
}

// BuildInclusionProofs proves the records seqs, which must be ascending, in a tree of size records.
func (s *Store) BuildInclusionProofs(ctx context.Context, ledger int64, size uint64, seqs []uint64) (inclusions []proof.InclusionProof, err error) {
	lines, err := s.LoadRecordLines(ctx, ledger, seqs)
	for i, line := range lines {
		path, err := s.computeInclusionPath(ctx, ledger, size, seqs[i])
		if err != nil {
			return nil, err
		}
		inclusions = append(inclusions, proof.InclusionProof{Line: string(line), Path: path})
	}
	return inclusions, err
}

// LoadLastCheckpoint returns the latest stored checkpoint of a ledger.
func (s *Store) LoadLastCheckpoint(ctx context.Context, ledger int64) (signed []byte, head chain.Checkpoint, err error) {
	notes, err := QueryColumn[[]byte](ctx, s.DB, `SELECT signed FROM checkpoints WHERE ledger = $1 ORDER BY size DESC LIMIT 1`, ledger)
	if len(notes) == 0 {
		return nil, head, errors.Join(err, errors.New("the hub has no checkpoint of the ledger yet"))
	}
	head, err = chain.ReadCheckpoint(notes[0])
	return notes[0], head, err
}

// IsDisputedSQL is true for a fork or rollback until an operator retires all versions but one.
const IsDisputedSQL = `diverged <> '' AND EXISTS (SELECT FROM ledgers other WHERE other.origin = ledgers.origin AND other.id <> ledgers.id AND other.state <> 'retired')`

// CanCosignSQL prevents cosigning a second history of a ledger, unless an operator has selected it.
const CanCosignSQL = `(diverged = '' OR state <> 'retired' AND NOT (` + IsDisputedSQL + `))`
