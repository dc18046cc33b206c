package testenv

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/klauspost/compress/s2"
	"github.com/minio/minlz"
)

// RemoveTokenFiles checks the mode of the only files that may hold a refresh token, and deletes them.
func (s *Server) RemoveTokenFiles() {
	s.T.Helper()
	paths, err := filepath.Glob(filepath.Join(s.DataDirectory, "keys", "oauth2-*"))
	RequireNoError(s.T, err)
	for _, path := range paths {
		info, err := os.Stat(path)
		RequireNoError(s.T, err)
		if info.Mode().Perm() != 0o600 {
			s.T.Errorf("%s has mode %v, expected 0600", path, info.Mode())
		}
		RequireNoError(s.T, os.Remove(path))
	}
}

// SnapshotFiles returns each regular file's modification time and digest by relative path.
func SnapshotFiles(t *testing.T, dir string) map[string]string {
	states := map[string]string{}
	RequireNoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		RequireNoError(t, err)
		data, err := os.ReadFile(filepath.Join(dir, name))
		states[name] = fmt.Sprint(info.ModTime(), sha256.Sum256(data))
		return err
	}))
	return states
}

// AssertFilesUnchanged asserts that the files in dir match before, a result of SnapshotFiles.
func AssertFilesUnchanged(t *testing.T, dir string, before map[string]string) {
	t.Helper()
	after := SnapshotFiles(t, dir)
	for name, state := range before {
		if after[name] != state {
			t.Errorf("%s was changed", name)
		}
	}
}

type silentPebbleLogger struct{ pebble.Logger }

func (silentPebbleLogger) Infof(string, ...any) {}

// withPebble opens a stopped server's database directly, bypassing the ledger.
func (s *Server) withPebble(use func(*pebble.DB)) {
	s.T.Helper()
	db, err := pebble.Open(filepath.Join(s.DataDirectory, "ledger"), &pebble.Options{Logger: silentPebbleLogger{pebble.DefaultLogger}})
	RequireNoError(s.T, err)
	use(db)
	RequireNoError(s.T, db.Close())
}

// ForEachStoredEntry visits every key and value of a stopped server's database.
func (s *Server) ForEachStoredEntry(visit func(db *pebble.DB, key, value []byte)) {
	s.withPebble(func(db *pebble.DB) {
		it, err := db.NewIter(nil)
		RequireNoError(s.T, err)
		for ok := it.First(); ok; ok = it.Next() {
			visit(db, it.Key(), it.Value())
		}
		RequireNoError(s.T, it.Close())
	})
}

// AssertNotStored asserts that text is not in a stopped server's log, files or decoded database.
func (s *Server) AssertNotStored(text string) {
	s.T.Helper()
	search := func(location string, data []byte) {
		s.T.Helper()
		if bytes.Contains(data, []byte(text)) {
			s.T.Errorf("%q is in %s", text, location)
		}
	}
	search("the log", []byte(s.Log.String()))
	RequireNoError(s.T, filepath.WalkDir(s.DataDirectory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		search(path, data)
		if strings.HasSuffix(path, ".s2") {
			plain, decodeErr := io.ReadAll(s2.NewReader(bytes.NewReader(data)))
			search(path, plain)
			return errors.Join(err, decodeErr)
		}
		return err
	}))
	s.ForEachStoredEntry(func(_ *pebble.DB, key, value []byte) {
		search("a key", key)
		search("a value", value)
		search("a packed value", DecompressValue(value))
	})
}

// DecompressValue decompresses a stored value that is a MinLZ block after its first byte.
func DecompressValue(value []byte) []byte {
	block := value[min(1, len(value)):]
	if size, _ := minlz.DecodedLen(block); size > 1<<20 {
		return nil
	}
	plain, _ := minlz.Decode(nil, block) // Most values are not compressed.
	return plain
}
