package listener

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"slices"
)

// TLSHandshakeByte is the first byte of a TLS connection. No command or request starts with it.
const TLSHandshakeByte = 0x16

// PrependBuffered returns a connection that yields the bytes buffered by in, and then reads from conn.
func PrependBuffered(conn net.Conn, in *bufio.Reader) net.Conn {
	prefix, _ := in.Peek(in.Buffered())
	return &prefixedConn{conn, slices.Clone(prefix)}
}

// prefixedConn returns prefix before reading from Conn.
type prefixedConn struct {
	net.Conn
	prefix []byte
}

func (c *prefixedConn) Read(p []byte) (int, error) {
	if len(c.prefix) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.prefix)
	c.prefix = c.prefix[n:]
	return n, nil
}

// ReadServerName consumes a TLS ClientHello from in and returns its SNI, which may be empty. ok is false for other input.
func ReadServerName(in io.Reader) (name string, ok bool) {
	// The handshake is aborted once the ClientHello is parsed, and its alert is discarded.
	_ = tls.Server(readOnlyConn{reader: in}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name, ok = hello.ServerName, true
			return nil, io.EOF
		},
	}).Handshake()
	return name, ok
}

// readOnlyConn reads from reader and discards writes.
type readOnlyConn struct {
	net.Conn
	reader io.Reader
}

func (c readOnlyConn) Read(b []byte) (int, error)  { return c.reader.Read(b) }
func (c readOnlyConn) Write(b []byte) (int, error) { return len(b), nil }
