package anchor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// errDiverged means that an anchor holds a checkpoint for records that the ledger does not have.
var errDiverged = errors.New("the ledger was rolled back or rewritten")

const maxNoteBytes = 1 << 20

// Anchor stores checkpoints outside the data directory.
type Anchor interface {
	Name() string
	// checkConsistency returns the size of the anchor's latest checkpoint, or errDiverged.
	checkConsistency(ctx context.Context, l *ledger.Ledger) (uint64, error)
	// publishCheckpoint advances the anchor from a size that checkConsistency returned to a signed checkpoint, and returns
	// the cosignature lines that the anchor added.
	publishCheckpoint(ctx context.Context, l *ledger.Ledger, from uint64, to signedCheckpoint) ([]byte, error)
}

// signedCheckpoint is a parsed checkpoint with its signed note.
type signedCheckpoint struct {
	chain.Checkpoint
	signedNote []byte
}

func formatCheckpointPrefix(origin string) string { return origin + "/checkpoints/" }

// NewCheckpointAnchor returns an Anchor that stores checkpoints in s.
func NewCheckpointAnchor(s Store) Anchor { return checkpointAnchor{s} }

type checkpointAnchor struct{ Store }

func (c checkpointAnchor) checkConsistency(ctx context.Context, l *ledger.Ledger) (size uint64, err error) {
	versions, err := findLatestVersions(ctx, c.Store, formatCheckpointPrefix(l.Signer.Origin()))
	if err != nil {
		return 0, err
	}
	notes, err := readNotes(ctx, c.Store, versions)
	if err != nil {
		return 0, err
	}
	for i, signed := range notes {
		anchored, err := l.Signer.Keyring().OpenCheckpoint(signed)
		if err != nil {
			return 0, fmt.Errorf("%w: %s: %w", errDiverged, versions[i].name, err)
		}
		if extends, err := l.IsConsistentWith(anchored); err != nil {
			return 0, err
		} else if !extends {
			return 0, newDivergedError(l, anchored.Size)
		}
		size = anchored.Size
	}
	return size, nil
}

func newDivergedError(l *ledger.Ledger, anchored uint64) error {
	if anchored > l.Size() {
		return fmt.Errorf("%w: it has %d records, and %d were anchored", errDiverged, l.Size(), anchored)
	}
	return fmt.Errorf("%w: its first %d records are not those that were anchored", errDiverged, anchored)
}

func (c checkpointAnchor) publishCheckpoint(ctx context.Context, _ *ledger.Ledger, from uint64, to signedCheckpoint) ([]byte, error) {
	if from == to.Size {
		return nil, nil
	}
	return nil, c.putObject(ctx, formatObjectName(formatCheckpointPrefix(to.Origin), to.Size), bytes.NewReader(to.signedNote), int64(len(to.signedNote)))
}

// WalkCheckpoints calls visit for every version of every checkpoint of origin in s.
func WalkCheckpoints(ctx context.Context, s Store, origin string, visit func(name string, signed []byte) error) error {
	keyPrefix := formatCheckpointPrefix(origin)
	return walkObjects(ctx, s, keyPrefix, false, func(objects []objectVersion) error {
		notes, err := readNotes(ctx, s, objects)
		for i := 0; i < len(notes) && err == nil; i++ {
			err = visit(objects[i].name, notes[i])
		}
		return err
	})
}

func readNotes(ctx context.Context, s Store, objects []objectVersion) ([][]byte, error) {
	notes := make([][]byte, len(objects))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, o := range objects {
		group.Go(func() error {
			r, err := s.openObject(ctx, o)
			if err != nil {
				return err
			}
			defer r.Close()
			notes[i], err = io.ReadAll(io.LimitReader(r, maxNoteBytes))
			return err
		})
	}
	return notes, group.Wait()
}
