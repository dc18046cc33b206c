package smtpd

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// maxLineBytes bounds a command. The longest is AUTH (RFC 4954 section 4).
	maxLineBytes = 12288
	// closeTimeout bounds each I/O operation on a connection that is being closed.
	closeTimeout = time.Second
)

// transactionPhase is a connection's progress in a mail transaction.
type transactionPhase int

const (
	phaseIdle transactionPhase = iota
	phaseEnvelope
	phaseBody
)

type connBuffers struct {
	reader *bufio.Reader
	writer *bufio.Writer
}

var bufferPool = sync.Pool{New: func() any {
	return &connBuffers{bufio.NewReaderSize(nil, maxLineBytes), bufio.NewWriterSize(nil, 2048)}
}}

// clientConn is the buffered connection to one client. Replies are buffered until the next blocking read, so pipelined
// commands get one write.
type clientConn struct {
	*connBuffers
	socket net.Conn
	// tlsConn is set once TLS runs over socket.
	tlsConn     *tls.Conn
	idleTimeout time.Duration
	// isPeerClosed is set when the client has sent QUIT or disconnected.
	isPeerClosed bool

	// The Server accesses the following fields from other goroutines.
	mu    sync.Mutex
	phase transactionPhase
	// waitingSince is zero unless the server is blocked on client I/O.
	waitingSince time.Time
	closeReason  error
}

func newClientConn(socket net.Conn, idleTimeout time.Duration) *clientConn {
	l := &clientConn{socket: socket, idleTimeout: idleTimeout, waitingSince: time.Now()}
	l.connBuffers, _ = bufferPool.Get().(*connBuffers)
	l.reader.Reset(l)
	l.writer.Reset(l)
	return l
}

func (c *clientConn) getActiveConn() net.Conn {
	if c.tlsConn != nil {
		return c.tlsConn
	}
	return c.socket
}

// Read fills reader, after flushing writer.
func (c *clientConn) Read(p []byte) (n int, err error) {
	if err := c.writer.Flush(); err != nil {
		return 0, err
	}
	err = c.runWithDeadline(func() error {
		n, err = c.getActiveConn().Read(p)
		return err
	})
	return n, err
}

// Write is the destination of writer.
func (c *clientConn) Write(p []byte) (n int, err error) {
	err = c.runWithDeadline(func() error {
		n, err = c.getActiveConn().Write(p)
		return err
	})
	return n, err
}

// runWithDeadline resets the deadline and runs exchange, which blocks on the client.
func (c *clientConn) runWithDeadline(exchange func() error) error {
	c.mu.Lock()
	c.waitingSince = time.Now()
	if c.getCloseReasonLocked() != nil {
		c.expireDeadlines()
	} else {
		_ = c.socket.SetDeadline(c.waitingSince.Add(c.idleTimeout))
	}
	c.mu.Unlock()

	err := exchange()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.waitingSince = time.Time{}
	switch timedOut := errors.Is(err, os.ErrDeadlineExceeded); {
	case timedOut && c.getCloseReasonLocked() != nil:
		return c.closeReason
	case timedOut:
		return errIdleTimeout
	case err != nil:
		c.isPeerClosed = true
	}
	return err
}

// getCloseReasonLocked returns closeReason, unless it is a shutdown and a body is being transferred.
func (c *clientConn) getCloseReasonLocked() error {
	if c.phase == phaseBody && errors.Is(c.closeReason, errShuttingDown) {
		return nil
	}
	return c.closeReason
}

// expireDeadlines interrupts any read, and allows closeTimeout for the final replies.
func (c *clientConn) expireDeadlines() {
	now := time.Now()
	_ = c.socket.SetReadDeadline(now)
	_ = c.socket.SetWriteDeadline(now.Add(closeTimeout))
}

// requestClose makes the next blocking read fail with reason.
func (c *clientConn) requestClose(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeReason = reason
	if c.getCloseReasonLocked() != nil {
		c.expireDeadlines()
	}
}

func (c *clientConn) getCloseReason() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.getCloseReasonLocked()
}

func (c *clientConn) setPhase(p transactionPhase) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase = p
}

// checkEvictable returns the connection's idle time, and whether it may be evicted.
func (c *clientConn) checkEvictable(now time.Time, stallTimeout time.Duration) (time.Duration, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	idleTime := now.Sub(c.waitingSince)
	return idleTime, !c.waitingSince.IsZero() && (c.phase == phaseIdle || idleTime > stallTimeout)
}

// startTLS discards input received before the handshake, so that it is not treated as protected (RFC 3207 section 4.2).
func (c *clientConn) startTLS(config *tls.Config) error {
	if err := c.writer.Flush(); err != nil {
		return err
	}
	c.reader.Reset(c)
	c.tlsConn = tls.Server(c.socket, config)
	return c.runWithDeadline(c.tlsConn.Handshake)
}

func (c *clientConn) flushAndClose() {
	c.idleTimeout = closeTimeout
	if c.writer.Flush() == nil {
		// Closing with unread input resets the connection, and the client might lose the final reply.
		if half, ok := c.getActiveConn().(interface{ CloseWrite() error }); ok && !c.isPeerClosed && half.CloseWrite() == nil {
			_ = c.socket.SetReadDeadline(time.Now().Add(closeTimeout / 4))
			_, _ = io.Copy(io.Discard, c.socket)
		}
		_ = c.getActiveConn().Close()
	}
	_ = c.socket.Close()
	c.reader.Reset(nil)
	c.writer.Reset(nil)
	bufferPool.Put(c.connBuffers)
}
