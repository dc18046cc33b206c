package policyfile

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestReaderRejectsFileWithOpenWriter(t *testing.T) {
	for name, acquireLease := range map[string]func(*os.File) error{
		"lease": acquireReadLease, "inotify": func(*os.File) error { return os.ErrPermission },
	} {
		t.Run(name, func(t *testing.T) {
			requireNoError := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			path, current := filepath.Join(t.TempDir(), "policy.yaml"), []byte("old")
			requireNoError(os.WriteFile(path, current, 0o600))
			reader := &Reader{path: path, acquireLease: acquireLease}
			defer reader.Close()
			_, err := reader.ReadIfChanged(current)
			requireNoError(err)

			writer, err := os.Create(path)
			requireNoError(err)
			_, err = writer.WriteString("prefix")
			requireNoError(err)
			// Setting both times raises no modify event, and exceeds minUnmodifiedAge.
			hourAgo := time.Now().Add(-time.Hour)
			requireNoError(os.Chtimes(path, hourAgo, hourAgo))
			if source, err := reader.ReadIfChanged(current); !errors.Is(err, ErrBeingWritten) {
				t.Errorf("with an open writer: actual %q, %v", source, err)
			}
			requireNoError(writer.Close())
			if source, err := reader.ReadIfChanged(current); err != nil || string(source) != "prefix" {
				t.Errorf("after close: actual %q, %v", source, err)
			}
		})
	}
}
