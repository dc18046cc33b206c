package anchor

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/content"
)

// A segment ends at the first record that reaches either limit.
const (
	maxSegmentRecords = 10_000
	maxSegmentBytes   = 32 << 20
)

const (
	recordsEntryName   = "records.jsonl"
	contentEntryPrefix = "content/"
)

func formatSegmentPrefix(origin string) string { return origin + "/segments/" }

// NewArchiveAnchor returns an Anchor that uploads the records and their content to s before each checkpoint.
func NewArchiveAnchor(s Store) Anchor { return archiveAnchor{checkpointAnchor{s}} }

type archiveAnchor struct{ checkpointAnchor }

func (a archiveAnchor) publishCheckpoint(ctx context.Context, l *ledger.Ledger, _ uint64, to signedCheckpoint) ([]byte, error) {
	// Query the store, since an upload can succeed although its response is lost.
	keyPrefix := formatSegmentPrefix(to.Origin)
	newest, err := findLatestVersions(ctx, a.Store, keyPrefix)
	var last uint64
	if len(newest) > 0 {
		last, _ = parseObjectNumber(keyPrefix, newest[0])
	}
	if last > l.Size() {
		return nil, newDivergedError(l, last)
	}
	for err == nil && last < to.Size {
		last, err = a.putSegment(ctx, l, keyPrefix, last+1, to.Size)
	}
	if err != nil {
		return nil, err
	}
	from, err := a.checkConsistency(ctx, l)
	if err != nil {
		return nil, err
	}
	return a.checkpointAnchor.publishCheckpoint(ctx, l, from, to)
}

// putSegment uploads one segment that starts at record first, and returns its last sequence number.
func (a archiveAnchor) putSegment(ctx context.Context, l *ledger.Ledger, keyPrefix string, first, maxSeq uint64) (last uint64, err error) {
	spool, err := os.CreateTemp(l.Dir(), ".segment-")
	if err != nil {
		return 0, err
	}
	defer spool.Close()
	if err := errors.Join(os.Remove(spool.Name()), l.CheckWritable()); err != nil {
		return 0, err
	}
	compressor, err := zstd.NewWriter(spool, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return 0, err
	}
	s := &segmentWriter{tarWriter: tar.NewWriter(compressor), ledger: l}
	if err := l.ScanRecords(ctx, first, min(maxSeq, first+maxSegmentRecords-1), s.addRecord); err != nil && !errors.Is(err, errStopIteration) {
		return 0, err
	}
	if s.lastSeq == 0 {
		return 0, &chain.BadRecordError{Seq: first, Reason: "is missing"}
	}
	if err := errors.Join(s.writeEntry(recordsEntryName, s.lines), s.tarWriter.Close(), compressor.Close()); err != nil {
		return 0, err
	}
	size, err := spool.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	return s.lastSeq, a.putObject(ctx, formatObjectName(keyPrefix, s.lastSeq), io.NewSectionReader(spool, 0, size), size)
}

type segmentWriter struct {
	tarWriter  *tar.Writer
	ledger     *ledger.Ledger
	lines      []byte
	lastSeq    uint64
	entryBytes int
}

func (s *segmentWriter) writeEntry(name string, data []byte) error {
	if err := s.tarWriter.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o600, ModTime: s.ledger.Now()}); err != nil {
		return err
	}
	s.entryBytes += len(data)
	_, err := s.tarWriter.Write(data)
	return err
}

// addRecord omits erased or corrupt content. A verifier uses the records to distinguish erasure from corruption.
func (s *segmentWriter) addRecord(seq uint64, line []byte) error {
	record, err := chain.ParseRecord(line)
	if err != nil {
		return err
	}
	readContent := func(stored chain.ContentRef) []byte {
		data, _ := s.ledger.Content.Read(content.Name(stored)) // The loop below handles the same error.
		return data
	}
	for _, stored := range record.ListNestedContent(readContent) {
		name := content.Name(stored)
		data, err := s.ledger.Content.Read(name)
		if err == nil {
			err = s.writeEntry(contentEntryPrefix+name.String(), data)
		}
		if err != nil && !errors.Is(err, content.ErrNotFound) && !errors.Is(err, content.ErrDigestMismatch) {
			return err
		}
	}
	s.lastSeq, s.lines = seq, append(append(s.lines, line...), '\n')
	if s.entryBytes+len(s.lines) > maxSegmentBytes {
		return errStopIteration
	}
	return nil
}
