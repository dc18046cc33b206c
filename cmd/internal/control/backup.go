package control

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// StreamBackup runs admin.Backup. Without a server or write access to dir it opens the
// ledger read-only, and isRecorded is false.
func StreamBackup(ctx context.Context, dir string, by egress.Reviewer, emit func([]byte) error) (checkpoint chain.Checkpoint, isRecorded bool, err error) {
	client := Client{Dir: dir, isReadOnly: unix.Access(filepath.Join(dir, "ledger"), unix.W_OK) != nil}
	isRecorded = !client.isReadOnly || IsServerRunning(ctx, dir)
	checkpoint, err = admin.Backup.Stream(ctx, client, by, emit)
	return checkpoint, isRecorded, err
}

// AcceptLoss runs core.AcceptLoss if dir fails to open because its log is corrupt.
func AcceptLoss(ctx context.Context, dir string, by egress.Reviewer) (core.RestoreResult, error) {
	l, err := openOffline(dir, admin.AccessWrite)
	if err == nil {
		err = errors.Join(fmt.Errorf("the log in %s has lost no records", dir), l.Close())
	}
	if !errors.Is(err, ledger.ErrLogDamaged) {
		return core.RestoreResult{}, err
	}
	return core.AcceptLoss(ctx, dir, ledger.Options{}, by)
}
