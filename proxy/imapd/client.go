package imapd

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/outseal/outseal/proxy/listener"
)

const (
	loginTimeout = time.Minute
	// sessionTimeout is above the 30 minutes of RFC 3501 section 5.4.
	sessionTimeout = 35 * time.Minute
	writeTimeout   = 5 * time.Minute
)

// clientConn is the connection to the agent.
type clientConn struct {
	socket net.Conn
	// stream is socket, or TLS over it.
	stream      net.Conn
	reader      *bufio.Reader
	readTimeout time.Duration
}

func newClientConn(socket net.Conn) *clientConn {
	c := &clientConn{socket: socket, stream: socket, readTimeout: loginTimeout}
	c.reader = bufio.NewReader(c)
	return c
}

func (c *clientConn) Read(p []byte) (int, error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(c.readTimeout))
	return c.stream.Read(p)
}

func (c *clientConn) writeBytes(data []byte) error {
	for chunk := range slices.Chunk(data, maxBatchBytes) {
		_ = c.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
		if _, err := c.stream.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

func (c *clientConn) writeLinef(format string, args ...any) error {
	return c.writeBytes(fmt.Appendf(nil, format+"\r\n", args...))
}

func (c *clientConn) isTLS() bool { return c.stream != c.socket }

// detectTLS waits up to timeout for the client's first byte, and leaves it unread.
func (c *clientConn) detectTLS(timeout time.Duration) (bool, error) {
	c.readTimeout = timeout
	first, err := c.reader.Peek(1)
	c.readTimeout = loginTimeout
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return false, nil
	}
	return err == nil && first[0] == listener.TLSHandshakeByte, err
}

var errHandshake = errors.New("an IMAP client's TLS handshake failed; does it trust the certificate?")

// startTLS passes buffered input to the handshake, so that it cannot be parsed as a command.
func (c *clientConn) startTLS(config *tls.Config) error {
	secure := tls.Server(listener.PrependBuffered(c.socket, c.reader), config)
	c.stream = secure
	c.reader.Reset(c)
	_ = c.socket.SetDeadline(time.Now().Add(loginTimeout))
	if err := secure.Handshake(); err != nil {
		return fmt.Errorf("%w: %w", errHandshake, err)
	}
	return nil
}

// tlsDetector records whether clients have started with TLS or plaintext. A TLS client sends immediately and a plaintext
// client waits for the greeting, so one port serves both if the greeting is delayed.
type tlsDetector struct{ hasSeenPlaintext, hasSeenTLS atomic.Bool }

func (d *tlsDetector) getGreetingDelay() time.Duration {
	if d.hasSeenPlaintext.Load() && !d.hasSeenTLS.Load() {
		return 50 * time.Millisecond
	}
	return 250 * time.Millisecond
}
