package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/outseal/outseal/ledger/durable"
)

// openInput opens path, or standard input if path is "-".
func (e *commandEnv) openInput(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(e.stdin), nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, usageError{err}
	}
	return f, nil
}

// readInput reads path as openInput does, and rejects more than limit bytes.
func (e *commandEnv) readInput(path string, limit int64) ([]byte, error) {
	f, err := e.openInput(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err == nil && int64(len(data)) > limit {
		err = fmt.Errorf("%s is larger than %d MB", path, limit>>20)
	}
	return data, err
}

// writeOutput writes path atomically with mode 0600. "-" is standard output.
func (e *commandEnv) writeOutput(path string, write func(io.Writer) error) error {
	if path == "-" {
		return write(e.stdout)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return newUsageError("%s is not a file; give a file's name, or - for standard output", path)
	}
	return durable.Write(path, 0o600, write)
}
