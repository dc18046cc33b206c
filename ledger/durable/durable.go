// Package durable writes files atomically and durably.
package durable

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteFile replaces the file at path. After a crash it has the old content or
// the new, and once WriteFile returns, the new.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	return Write(path, perm, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Write is WriteFile for content that is streamed.
func Write(path string, perm fs.FileMode, write func(io.Writer) error) error {
	tempPath, err := writeTempFile(path, perm, write)
	if err != nil {
		return err
	}
	if err := os.Rename(tempPath, path); err != nil {
		return errors.Join(err, os.Remove(tempPath))
	}
	return SyncDir(filepath.Dir(path))
}

// Create is Write for a new file. It fails if path exists.
func Create(path string, perm fs.FileMode, write func(io.Writer) error) error {
	tempPath, err := writeTempFile(path, perm, write)
	if err != nil {
		return err
	}
	defer os.Remove(tempPath)
	return errors.Join(os.Link(tempPath, path), SyncDir(filepath.Dir(path)))
}

// writeTempFile writes and syncs a hidden file in the directory of path, and returns its name.
func writeTempFile(path string, perm fs.FileMode, write func(io.Writer) error) (string, error) {
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return "", err
	}
	if err := errors.Join(write(f), f.Chmod(perm), f.Sync(), f.Close()); err != nil {
		return "", errors.Join(err, os.Remove(f.Name()))
	}
	return f.Name(), nil
}

// MkdirAll creates a private directory and its parents, durably.
func MkdirAll(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(dir))
	if err := MkdirAll(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the entries of dir durable.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
