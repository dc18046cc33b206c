package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/durable"
)

// recoveryMarkerFile holds the RecordLoss until recovery completes. The recovery's records could otherwise reach the
// high-water mark before mail is reconciled.
const recoveryMarkerFile = "RECOVERY"

// RecordLoss holds the record counts of a damaged log.
type RecordLoss struct {
	// AcknowledgedCount is a lower bound, from the high-water mark and the saved checkpoint.
	AcknowledgedCount uint64 `json:"acknowledged_records"`
	RecoveredCount    uint64 `json:"surviving_records"`
}

// LostCount returns the number of records known to be lost.
func (loss RecordLoss) LostCount() uint64 { return loss.AcknowledgedCount - loss.RecoveredCount }

func hasMarkerFile(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

func isLogCorruption(err error) bool {
	return pebble.IsCorruptionError(err) && strings.Contains(err.Error(), "replaying WAL")
}

// AcceptLoss makes a ledger that fails with ErrLogDamaged usable again. It treats the surviving records as Restore treats a
// backup, with the same template and reconcile, and records the loss. After an interruption it must be called again.
func AcceptLoss(ctx context.Context, dir string, opts Options, template chain.Record, reconcile func(*Ledger) error) (RecordLoss, error) {
	opts.fillDefaults()
	loss, err := prepareRecovery(ctx, dir, opts)
	if err != nil {
		return RecordLoss{}, err
	}
	opts.isRestoring = true
	if err := activateRestoredLedger(ctx, dir, opts, template, func(l *Ledger) error {
		if err := reconcile(l); err != nil {
			return err
		}
		return l.Update(ctx, func(tx *Tx) error {
			template.ID, template.Type, template.Count = NewOwnerID(chain.ClassPermanent), chain.LedgerRecovered, int(loss.LostCount())
			template.DetailSHA256 = PutJSON(tx, template.ID, loss)
			tx.Append(template)
			return nil
		})
	}); err != nil {
		return RecordLoss{}, err
	}
	return loss, errors.Join(os.Remove(filepath.Join(dir, recoveryMarkerFile)), durable.SyncDir(dir))
}

// prepareRecovery verifies the surviving records, writes the marker, and removes
// a saved checkpoint that covers lost records.
func prepareRecovery(ctx context.Context, dir string, opts Options) (loss RecordLoss, err error) {
	opts.ReadOnly, opts.CreateIfMissing = true, false
	l, err := Open(dir, opts)
	isTruncated := isLogCorruption(err)
	if isTruncated {
		if err = truncateNewestLog(dir, opts); err == nil {
			l, err = Open(dir, opts)
		}
	}
	if isLogCorruption(err) {
		return loss, fmt.Errorf("a log in %s other than the newest is damaged; restore a backup", dir)
	} else if err != nil {
		return loss, err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if l.logDamage == nil && !isTruncated {
		return loss, fmt.Errorf("the log in %s has lost no records", dir)
	}
	saved, err := l.Signer.LoadSavedCheckpoint()
	if err != nil {
		return loss, err
	}
	highWater, _, err := l.highWaterMark.readCount()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return loss, err
	}
	loss = RecordLoss{AcknowledgedCount: max(highWater, saved.Size, l.Size()), RecoveredCount: l.Size()}
	isCheckpointAhead := saved.Size > l.Size()
	if isCheckpointAhead {
		saved = chain.Checkpoint{}
	}
	if _, err := l.verifyAgainst(ctx, saved); err != nil {
		return loss, fmt.Errorf("the surviving records do not verify; restore a backup: %w", err)
	}
	markerPath := filepath.Join(dir, recoveryMarkerFile)
	var interrupted RecordLoss
	if data, err := os.ReadFile(markerPath); err == nil && json.Unmarshal(data, &interrupted) == nil && interrupted.RecoveredCount <= interrupted.AcknowledgedCount {
		loss = interrupted
	}
	err = durable.Write(markerPath, 0o600, func(w io.Writer) error { return json.NewEncoder(w).Encode(loss) })
	if err == nil && isCheckpointAhead {
		err = os.Remove(l.Signer.checkpointPath)
	}
	return loss, err
}

// truncateNewestLog ends the newest log before its first unreadable batch, if it has one.
func truncateNewestLog(dir string, opts Options) (err error) {
	databaseDir := filepath.Join(dir, "ledger")
	lock, err := pebble.LockDirectory(databaseDir, &logFS{FS: opts.FS})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	logs, err := wal.Scan(wal.Dir{FS: opts.FS, Dirname: databaseDir})
	if err != nil || len(logs) == 0 {
		return err
	}
	newest := logs[len(logs)-1]
	validSize, isDamaged, err := findLogDamage(newest)
	if err != nil || !isDamaged {
		return err
	}
	// Truncation removes the only evidence of corruption in a directory without a high-water mark.
	if err := durable.WriteFile(filepath.Join(dir, recoveryMarkerFile), nil, 0o600); err != nil {
		return err
	}
	_, path := newest.SegmentLocation(0)
	file, err := opts.FS.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(replaceFile(opts.FS, path, io.LimitReader(file, validSize)), file.Close())
}

func findLogDamage(log wal.LogicalLog) (validSize int64, isDamaged bool, err error) {
	reader := log.OpenForRead()
	for {
		_, offset, err := reader.NextRecord()
		if errors.As(err, new(*fs.PathError)) {
			return 0, false, errors.Join(err, reader.Close())
		} else if err != nil {
			return offset.Physical, !errors.Is(err, io.EOF), reader.Close()
		}
	}
}
