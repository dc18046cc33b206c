// Package policyfile reads a policy file only when no process is writing it.
// A prefix of a policy can be a valid policy with rules missing.
package policyfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/outseal/outseal/ledger/backoff"
)

const (
	// minUnmodifiedAge applies where the kernel cannot report an open writer.
	minUnmodifiedAge = 2 * time.Second
	writerTimeout    = 30 * time.Second
)

var writerBackoff = backoff.Policy{Min: 50 * time.Millisecond, Max: 200 * time.Millisecond}

// ErrBeingWritten means that the file's content may be incomplete.
var ErrBeingWritten = errors.New("another process is still writing the file")

// Reader reads one file repeatedly. It is not safe for concurrent use.
type Reader struct {
	path    string
	watcher writeWatcher
	// acquireLease is replaced in tests, where the file's owner always gets a lease.
	acquireLease func(*os.File) error
}

// NewReader returns a Reader for path, which the caller must close.
func NewReader(path string) *Reader { return &Reader{path: path, acquireLease: acquireReadLease} }

// Close stops watching the file.
func (r *Reader) Close() error { return r.watcher.close() }

// ReadFile returns the file's content, or ErrBeingWritten.
func (r *Reader) ReadFile() ([]byte, error) {
	file, err := os.Open(r.path)
	if err != nil {
		return nil, err
	}
	defer file.Close() // Closing file also releases the lease.
	leaseErr := r.acquireLease(file)
	if errors.Is(leaseErr, ErrBeingWritten) {
		return nil, leaseErr
	}
	source, err := io.ReadAll(file)
	if err != nil || leaseErr == nil {
		return source, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return source, err
	}
	if r.watcher.hasUnclosedWrite(r.path) || time.Since(info.ModTime()).Abs() < minUnmodifiedAge {
		return nil, ErrBeingWritten
	}
	return source, nil
}

// ReadIfChanged is ReadFile for polling. If the file's content equals current, it returns that content without acquiring a
// lease.
func (r *Reader) ReadIfChanged(current []byte) ([]byte, error) {
	// The watch must exist before a write begins, and follow a replaced file.
	r.watcher.hasUnclosedWrite(r.path)
	if source, err := os.ReadFile(r.path); err != nil || bytes.Equal(source, current) {
		return source, err
	}
	return r.ReadFile()
}

// WaitAndRead is ReadFile that waits up to writerTimeout for a writer to close the file.
func (r *Reader) WaitAndRead(ctx context.Context) ([]byte, error) {
	deadline := time.Now().Add(writerTimeout)
	for range writerBackoff.Attempts(ctx) {
		source, err := r.ReadFile()
		if !errors.Is(err, ErrBeingWritten) {
			return source, err
		} else if time.Now().After(deadline) {
			return nil, fmt.Errorf("%s: %w after %v", r.path, err, writerTimeout)
		}
	}
	return nil, ctx.Err()
}
