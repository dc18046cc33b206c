package content

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/minio/minlz"
)

var blockBufferPool = sync.Pool{New: func() any { return new([]byte) }}

// CompressBlock compresses up to 8 MB as one MinLZ block.
func CompressBlock(data []byte) []byte {
	buffer, _ := blockBufferPool.Get().(*[]byte)
	defer blockBufferPool.Put(buffer)
	*buffer, _ = minlz.Encode(*buffer, data, minlz.LevelFastest) // Encode fails only above 8 MB.
	return bytes.Clone(*buffer)
}

// DecompressBlock decodes a CompressBlock result of up to maxBytes. The caller verifies the digest.
func DecompressBlock(block []byte, maxBytes int) (io.ReadCloser, error) {
	if size, _ := minlz.DecodedLen(block); size > maxBytes {
		return nil, fmt.Errorf("%w: %w", ErrDigestMismatch, minlz.ErrTooLarge)
	}
	buffer, _ := blockBufferPool.Get().(*[]byte)
	data, err := minlz.Decode(*buffer, block)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDigestMismatch, err)
	}
	*buffer = data
	return &blockReader{bytes.NewReader(data), buffer}, nil
}

type blockReader struct {
	*bytes.Reader
	buffer *[]byte
}

func (r *blockReader) Close() error {
	if r.buffer != nil {
		r.Reset(nil)
		blockBufferPool.Put(r.buffer)
		r.buffer = nil
	}
	return nil
}
