package ledger

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/durable"
)

// Restore extracts backup into the empty directory dir and verifies it. The ledger gets a new origin, since the old one may
// have signed records that the backup lacks. reconcile handles the possible effects of those records, and the directory
// cannot be served until it succeeds. template identifies the requester.
func Restore(ctx context.Context, backup io.Reader, dir string, template chain.Record, reconcile func(*Ledger) error) error {
	if err := durable.MkdirAll(dir); err != nil {
		return err
	}
	before, err := listRestoredFiles(dir)
	if err != nil {
		return err
	} else if len(before) > 0 {
		return fmt.Errorf("%s is not empty; a backup is restored only into a new directory", dir)
	}
	if err = extractBackup(ctx, backup, dir); err == nil {
		err = activateRestoredLedger(ctx, dir, Options{CreateIfMissing: true, isRestoring: true}, template, reconcile)
	}
	if err != nil {
		created, _ := listRestoredFiles(dir)
		// The marker sorts first, and must be removed last.
		for _, entry := range slices.Backward(created) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
		return err
	}
	return errors.Join(os.Remove(filepath.Join(dir, backupMarkerFile)), durable.SyncDir(dir))
}

func listRestoredFiles(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "lost+found" }), err
}

func extractBackup(ctx context.Context, backup io.Reader, dir string) error {
	files := tar.NewReader(backup)
	for first := true; ctx.Err() == nil; first = false {
		header, err := files.Next()
		switch {
		case first && (err != nil || header.Name != backupMarkerFile):
			return errors.New("the file is not a backup as `outseal backup` writes it")
		case err != nil:
			return fmt.Errorf("the backup is truncated or damaged: %w", err)
		case header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name):
			return fmt.Errorf("the backup is damaged: entry %q is not a regular file with a local path", header.Name)
		}
		if err := extractFile(filepath.Join(dir, header.Name), files); errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("the backup is truncated or damaged: %w", err)
		} else if err != nil || header.Name == "checkpoint" {
			return err
		}
	}
	return ctx.Err()
}

func extractFile(path string, data io.Reader) error {
	if err := durable.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, data)
	return errors.Join(err, f.Sync(), f.Close(), durable.SyncDir(filepath.Dir(path)))
}

func activateRestoredLedger(ctx context.Context, dir string, opts Options, template chain.Record, reconcile func(*Ledger) error) (err error) {
	l, err := Open(dir, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if _, err := l.Verify(ctx); err != nil {
		return fmt.Errorf("the backup does not verify: %w", err)
	}
	// Files were copied after the database, so some may belong to newer messages.
	files, err := l.Content.files.List()
	if err = errors.Join(err, l.Content.removeOrphanFiles(files...)); err != nil {
		return err
	}
	if err := l.Signer.rotateSigningKey(newOrigin(), template); err != nil {
		return err
	}
	return reconcile(l)
}
