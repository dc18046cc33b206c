//go:build !linux

package policyfile

import (
	"errors"
	"os"
)

func acquireReadLease(*os.File) error { return errors.ErrUnsupported }

// writeWatcher detects nothing on this system, so only minUnmodifiedAge applies.
type writeWatcher struct{}

func (*writeWatcher) hasUnclosedWrite(string) bool { return false }

func (*writeWatcher) close() error { return nil }
