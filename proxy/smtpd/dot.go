package smtpd

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/outseal/outseal/egress"
)

// maxDrainBytes limits the bytes of a refused message that are discarded to keep the connection usable.
const maxDrainBytes = 2 * egress.MaxMessageBytes

// dotReader reads the message that follows DATA (RFC 5321 section 4.5.2). Only
// CRLF.CRLF ends it, and it returns io.EOF for nothing else.
//
// Python's smtplib also doubles a dot that follows a bare LF, so that is undone.
// Bare line ends themselves are passed on.
type dotReader struct {
	reader *bufio.Reader
	// tail holds the last two bytes consumed.
	tail [2]byte
	err  error
}

func newDotReader(in *bufio.Reader) *dotReader {
	return &dotReader{reader: in, tail: [2]byte{'\r', '\n'}}
}

func (r *dotReader) Read(p []byte) (n int, err error) {
	for r.err == nil && n < len(p) {
		n += r.readSegment(p[n:])
	}
	return n, r.err
}

// readSegment consumes a line's leading dot, or copies up to the next leading dot.
func (r *dotReader) readSegment(p []byte) int {
	// At least three bytes remain until the terminator is consumed.
	lookahead, err := r.reader.Peek(3)
	if err != nil {
		r.err = toUnexpectedEOF(err)
		return 0
	}
	if r.tail[1] == '\n' && lookahead[0] == '.' {
		switch afterCRLF := r.tail[0] == '\r'; {
		case afterCRLF && string(lookahead) == ".\r\n":
			r.consumeBytes(lookahead)
			r.err = io.EOF
			return 0
		case afterCRLF || lookahead[1] == '.':
			r.consumeBytes(lookahead[:1])
			return 0
		}
	}
	text, _ := r.reader.Peek(min(r.reader.Buffered(), len(p)))
	if end := bytes.Index(text, []byte("\n.")); end >= 0 {
		text = text[:end+1]
	}
	r.consumeBytes(text)
	return copy(p, text)
}

func (r *dotReader) consumeBytes(peeked []byte) {
	for _, b := range peeked[max(0, len(peeked)-2):] {
		r.tail = [2]byte{r.tail[1], b}
	}
	_, _ = r.reader.Discard(len(peeked))
}

// toUnexpectedEOF converts io.EOF, so that a closed connection is not treated as the end of a message.
func toUnexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
