// Package content compresses large content, and stores the largest in files.
package content

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"uuid"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/klauspost/compress/s2"

	"github.com/outseal/outseal/ledger/chain"
)

// ErrNotFound means that content is not stored: it was erased, or lost.
var ErrNotFound = errors.New("content is not stored")

// ErrDigestMismatch means that stored content no longer matches its digest.
var ErrDigestMismatch = errors.New("stored content was altered")

// Name identifies content. Each blob has one owner, such as a message, so erasing an owner affects no other.
type Name struct {
	Owner  uuid.UUID
	Digest chain.Digest
}

func (n Name) String() string { return n.Owner.String() + "." + n.Digest.String() }

const (
	fileExtension = ".s2"
	blockSize     = 256 << 10
)

// Each pooled writer or reader holds about 0.5 MB.
var (
	writerPool = sync.Pool{New: func() any { return s2.NewWriter(nil, s2.WriterConcurrency(1), s2.WriterBlockSize(blockSize)) }}
	readerPool = sync.Pool{New: func() any { return s2.NewReader(nil, s2.ReaderMaxBlockSize(blockSize)) }}
)

// FileStore stores compressed content in a directory.
type FileStore struct {
	fs  vfs.FS
	dir string
}

// NewFileStore returns a FileStore in dir, which must exist before the first Write.
func NewFileStore(fs vfs.FS, dir string) FileStore { return FileStore{fs, dir} }

func (f FileStore) getFilePath(name Name) string {
	return f.fs.PathJoin(f.dir, name.String()+fileExtension)
}

// Write stores data under name, and returns once it is durable.
func (f FileStore) Write(name Name, data []byte) error {
	file, err := f.fs.Create(f.getFilePath(name), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	w, _ := writerPool.Get().(*s2.Writer)
	defer writerPool.Put(w)
	w.Reset(copyingWriter{file})
	if err := errors.Join(w.EncodeBuffer(data), w.Close(), file.Sync(), file.Close()); err != nil {
		return errors.Join(err, f.Remove(name))
	}
	return f.Sync()
}

// copyingWriter copies each slice, because a vfs.File, unlike an io.Writer, may modify its argument. s2 passes it its own
// constants, and the caller's data if that is incompressible.
type copyingWriter struct{ file vfs.File }

func (c copyingWriter) Write(p []byte) (int, error) { return c.file.Write(bytes.Clone(p)) }

// Sync makes removals durable.
func (f FileStore) Sync() error { return SyncDir(f.fs, f.dir) }

// Open streams stored content. The caller checks the digest.
func (f FileStore) Open(name Name) (io.ReadCloser, error) {
	file, err := f.fs.Open(f.getFilePath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	} else if err != nil {
		return nil, err
	}
	reader, _ := readerPool.Get().(*s2.Reader)
	reader.Reset(file)
	return &decompressor{reader, file}, nil
}

// Remove deletes the content if it exists.
func (f FileStore) Remove(name Name) error {
	if err := f.fs.Remove(f.getFilePath(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// List returns the names of all stored content.
func (f FileStore) List() ([]Name, error) {
	files, err := f.fs.List(f.dir)
	var names []Name
	for _, file := range files {
		var name Name
		owner, digest, _ := strings.Cut(strings.TrimSuffix(file, fileExtension), ".")
		if name.Owner.UnmarshalText([]byte(owner)) == nil && name.Digest.UnmarshalText([]byte(digest)) == nil {
			names = append(names, name)
		}
	}
	return names, err
}

// SyncDir makes the entries of dir durable.
func SyncDir(fs vfs.FS, dir string) error {
	d, err := fs.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

type decompressor struct {
	reader *s2.Reader
	file   io.Closer
}

func (d *decompressor) Close() error {
	if d.reader == nil {
		return nil
	}
	readerPool.Put(d.reader)
	d.reader = nil
	return d.file.Close()
}

func (d *decompressor) Read(p []byte) (int, error) {
	if d.reader == nil {
		return 0, fs.ErrClosed
	}
	n, err := d.reader.Read(p)
	for _, corruptionErr := range []error{s2.ErrCorrupt, s2.ErrCRC, s2.ErrTooLarge, s2.ErrUnsupported} {
		if errors.Is(err, corruptionErr) {
			return n, fmt.Errorf("%w: %w", ErrDigestMismatch, err)
		}
	}
	return n, err
}
