package anchor

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/outseal/outseal/ledger/chain"
)

// ErrCorruptSegment means that an archived segment cannot be unpacked.
var ErrCorruptSegment = errors.New("an archived segment is damaged")

// maxEntryBytes exceeds the size of the largest content and of the largest segment's records.
const maxEntryBytes = 256 << 20

// SegmentHandler receives the unverified entries of an archive. A segment's content precedes its records.
type SegmentHandler interface {
	HandleContent(name chain.ContentRef, data []byte) error
	// HandleRecords receives one segment's lines, each with its newline.
	HandleRecords(lines []byte) error
}

// ReadArchive reads the segments of origin in order. It reads the oldest version of each, which no later write can replace.
func ReadArchive(ctx context.Context, s Store, origin string, handler SegmentHandler) error {
	keyPrefix := formatSegmentPrefix(origin)
	return walkObjects(ctx, s, keyPrefix, false, func(objects []objectVersion) error {
		for _, o := range slices.CompactFunc(objects, func(a, b objectVersion) bool { return a.name == b.name }) {
			if err := errors.Join(ctx.Err(), readSegment(ctx, s, o, handler)); err != nil {
				return err
			}
		}
		return nil
	})
}

// errorTrackingReader saves read errors, to distinguish a store failure from a corrupt segment.
type errorTrackingReader struct {
	io.Reader
	err error
}

func (r *errorTrackingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		r.err = err
	}
	return n, err
}

func readSegment(ctx context.Context, s Store, o objectVersion, handler SegmentHandler) error {
	stored, err := s.openObject(ctx, o)
	if err != nil {
		return err
	}
	defer stored.Close()
	source := &errorTrackingReader{Reader: stored}
	decompressor, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	for tarReader := tar.NewReader(decompressor); ; {
		name, data, err := readNextEntry(tarReader)
		if source.err != nil {
			return fmt.Errorf("reading %s: %w", o.name, source.err)
		} else if err == nil && name == recordsEntryName {
			return handler.HandleRecords(data)
		}
		var contentName chain.ContentRef
		owner, digest, _ := strings.Cut(strings.TrimPrefix(name, contentEntryPrefix), ".")
		if err == nil {
			err = errors.Join(contentName.Owner.UnmarshalText([]byte(owner)), contentName.Digest.UnmarshalText([]byte(digest)))
		}
		if err != nil {
			return fmt.Errorf("%w: %s: %w", ErrCorruptSegment, o.name, err)
		}
		if err := handler.HandleContent(contentName, data); err != nil {
			return err
		}
	}
}

func readNextEntry(tarReader *tar.Reader) (name string, data []byte, err error) {
	header, err := tarReader.Next()
	if err != nil {
		return "", nil, err
	}
	if header.Size > maxEntryBytes {
		return "", nil, fmt.Errorf("entry %.200q is larger than %d bytes", header.Name, maxEntryBytes)
	}
	data, err = io.ReadAll(tarReader)
	return header.Name, data, err
}

// FetchContent returns the content that isRequested selects from the segments of origin that contain seqs, which must be
// sorted. Content that does not match its digest is omitted.
func FetchContent(ctx context.Context, s Store, origin string, seqs []uint64, isRequested func(chain.Digest) bool) (map[chain.Digest][]byte, error) {
	keyPrefix, handler := formatSegmentPrefix(origin), contentCollector{isRequested, map[chain.Digest][]byte{}}
	err := walkObjects(ctx, s, keyPrefix, false, func(objects []objectVersion) error {
		for _, o := range objects {
			last, _ := parseObjectNumber(keyPrefix, o)
			covered, _ := slices.BinarySearch(seqs, last+1)
			seqs = seqs[covered:]
			if covered > 0 {
				if err := readSegment(ctx, s, o, handler); err != nil {
					return err
				}
			}
		}
		if len(seqs) == 0 {
			return errStopIteration
		}
		return nil
	})
	return handler.content, err
}

type contentCollector struct {
	isRequested func(chain.Digest) bool
	content     map[chain.Digest][]byte
}

func (c contentCollector) HandleContent(name chain.ContentRef, data []byte) error {
	if c.isRequested(name.Digest) && chain.Sum(data) == name.Digest {
		c.content[name.Digest] = data
	}
	return nil
}

func (contentCollector) HandleRecords([]byte) error { return nil }
