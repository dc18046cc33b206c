package smtpd

import (
	"errors"
	"io"
	"strconv"
	"strings"
)

var errTransferAborted = errors.New("the client aborted the BDAT transfer between chunks")

// chunkReader reads a BDAT message (RFC 3030), and replies to every chunk except the last. It returns io.EOF only after all
// declared bytes were received.
type chunkReader struct {
	filter *commandFilter
	// remainingBytes is the unread size of the current chunk.
	remainingBytes int64
	isLastChunk    bool
	err            error
}

// beginChunkedTransfer passes the first BDAT to go-smtp as DATA, so that both commands end the go-smtp transaction
// identically.
func (f *commandFilter) beginChunkedTransfer(line string) string {
	chunks := &chunkReader{filter: f}
	switch err := chunks.parseBDAT(line); {
	case err != nil:
		f.endSession(err)
	case len(f.session.envelope.To) == 0:
		f.writeReply(replyNoRecipients)
		f.bytesToSkip = chunks.remainingBytes
	default:
		f.chunkReader, f.shouldDropNextReply = chunks, true
		return "DATA\r\n"
	}
	return ""
}

// parseBDAT parses a BDAT command. After a malformed one, data cannot be distinguished from commands.
func (r *chunkReader) parseBDAT(line string) error {
	args := strings.Fields(line)[1:]
	last := len(args) == 2 && strings.EqualFold(args[1], "LAST")
	if len(args) != 1 && !last {
		return errBadChunk
	}
	size, err := strconv.ParseUint(args[0], 10, 63)
	if err != nil {
		return errBadChunk
	}
	r.remainingBytes, r.isLastChunk = int64(size), last
	return nil
}

func (r *chunkReader) Read(p []byte) (int, error) {
	for r.err == nil && r.remainingBytes == 0 {
		if r.isLastChunk {
			return 0, io.EOF
		}
		r.filter.writeReply(replyOK)
		r.err = r.readChunkHeader()
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.filter.client.reader.Read(p[:min(int64(len(p)), r.remainingBytes)])
	r.remainingBytes -= int64(n)
	if r.remainingBytes > 0 {
		r.err = toUnexpectedEOF(err)
	}
	return n, r.err
}

func (r *chunkReader) readChunkHeader() error {
	for {
		line, err := r.filter.readLine()
		if err != nil {
			return toUnexpectedEOF(err)
		}
		switch parseVerb(line) {
		case "BDAT":
			return r.parseBDAT(line)
		case "NOOP":
			r.filter.writeReply(replyOK)
		default:
			// Any other line may be the excess of a chunk whose declared size was too small, so the received data is not the
			// complete message.
			r.filter.deferredCommand = line
			return errTransferAborted
		}
	}
}
