package ledger

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/outseal/outseal/ledger/backoff"
)

// logFS lets a purge delete old write-ahead logs. Pebble writes each new log over an old one, which makes syncs cheaper but
// leaves the old tail on disk.
type logFS struct {
	vfs.FS
	isReadOnly bool

	mu              sync.Mutex
	isReuseDisabled bool
}

// ReuseForWrite creates an empty log during a purge, or if a purge deleted the old one.
func (f *logFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, err := f.Stat(old); err == nil && !f.isReuseDisabled {
		return f.FS.ReuseForWrite(old, name, category)
	}
	if err := f.removeIfExists(old); err != nil {
		return nil, err
	}
	return f.Create(name, category)
}

// Unwrap implements vfs.FS.
func (f *logFS) Unwrap() vfs.FS { return f.FS }

func (f *logFS) setReuseDisabled(isReuseDisabled bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.isReuseDisabled = isReuseDisabled
}

// removeOldLogs removes every existing log. flush must make them obsolete.
func (f *logFS) removeOldLogs(dir string, flush func() error) error {
	f.setReuseDisabled(true)
	defer f.setReuseDisabled(false)
	names, err := f.List(dir)
	if err = errors.Join(err, flush()); err != nil {
		return err
	}
	for _, name := range names {
		if strings.HasSuffix(name, ".log") {
			err = errors.Join(err, f.removeIfExists(f.PathJoin(dir, name)))
		}
	}
	return err
}

func (f *logFS) removeIfExists(path string) error {
	if err := f.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// LockBackoff is the delay between calls of Open that fail with ErrLocked.
var LockBackoff = backoff.Policy{Min: 20 * time.Millisecond, Max: 100 * time.Millisecond}

// lockedPaths lists the lock files that this process holds. POSIX locks do not
// conflict within a process, and closing any descriptor of the file releases them.
var lockedPaths sync.Map

type closerFunc func() error

func (f closerFunc) Close() error { return f() }

// Lock implements vfs.FS. A read-only ledger takes a shared lock, which needs no write access and does not modify the file.
// A conflict returns syscall.EAGAIN.
func (f *logFS) Lock(name string) (io.Closer, error) {
	if vfs.Root(f.FS) != vfs.Default {
		return f.FS.Lock(name)
	}
	path, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	if _, isLocked := lockedPaths.LoadOrStore(path, nil); isLocked {
		return nil, syscall.EAGAIN
	}
	acquireLock := f.FS.Lock
	if f.isReadOnly {
		acquireLock = acquireSharedLock
	}
	lock, err := acquireLock(path)
	if err != nil {
		lockedPaths.Delete(path)
		return nil, err
	}
	return closerFunc(func() error {
		defer lockedPaths.Delete(path)
		return lock.Close()
	}), nil
}

func acquireSharedLock(path string) (io.Closer, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		// A writer would have created the lock file.
		return nopCloser{}, nil
	} else if err != nil {
		return nil, err
	}
	err = syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_RDLCK})
	// No writer can run on a file system without locks.
	if err != nil && !errors.Is(err, syscall.ENOLCK) && !errors.Is(err, errors.ErrUnsupported) {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
