package upstream

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	maxIdleConns           = 256
	idleTimeout            = 45 * time.Second
	maxResponseHeaderBytes = 1 << 20
)

// ClientConfig configures a Client. The zero value connects directly, to public addresses only.
type ClientConfig struct {
	// RootCAs is nil for the system roots.
	RootCAs *x509.CertPool
	Pins    Pins
	// OwnListeners lists Outseal's listeners, and MailUpstreams its SMTP and IMAP upstreams. No policy allows these.
	OwnListeners  []netip.AddrPort
	MailUpstreams []Origin
	// Proxy returns the corporate proxy for an origin, or nil for a direct connection.
	Proxy   func(Origin) (*url.URL, error)
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
}

// Client sends HTTP/1.1 requests over pooled connections. Unlike http.Transport it adds no header, never retries a
// non-idempotent request, and reports whether a failure occurred before or after the first byte was written.
type Client struct {
	config          ClientConfig
	tlsSessionCache tls.ClientSessionCache

	mu sync.Mutex
	// idleConns is ordered by last use, oldest first.
	idleConns []*httpConn
}

// NewClient returns a Client with an empty connection pool.
func NewClient(config ClientConfig) *Client {
	if config.Proxy == nil {
		config.Proxy = func(Origin) (*url.URL, error) { return nil, nil }
	}
	if config.Resolve == nil {
		config.Resolve = net.DefaultResolver.LookupNetIP
	}
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	return &Client{config: config, tlsSessionCache: tls.NewLRUClientSessionCache(0)}
}

// IsPinned reports whether o has a fixed address.
func (c *Client) IsPinned(o Origin) bool { return c.config.Pins.FindKey(o) != "" }

// NewStandardClient returns an http.Client for Outseal's own requests to operator-configured addresses, with the same pins,
// root CAs and proxy as c.
func (c *Client) NewStandardClient() *http.Client {
	return &http.Client{
		Timeout:       connectTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: c.config.RootCAs, MinVersion: tls.VersionTLS12},
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
				o, err := ParseOrigin(true, address)
				if err != nil {
					return nil, err
				}
				return c.DialTunnel(ctx, o, func(netip.Addr) bool { return true })
			},
		},
	}
}

// httpConn is one connection to an origin.
type httpConn struct {
	originConn
	origin Origin
	// headerLimiter limits the bytes that reader consumes while a response header is read.
	headerLimiter io.LimitedReader
	reader        *bufio.Reader
	writer        *bufio.Writer
	lastUsedAt    time.Time
}

// acquireConn returns a connection that was idle for less than maxAge, or a new one.
func (c *Client) acquireConn(ctx context.Context, o Origin, allowPrivate PrivateAddressFilter, maxAge time.Duration) (*httpConn, error) {
	for conn := c.takeIdleConn(o, maxAge); conn != nil; conn = c.takeIdleConn(o, maxAge) {
		// The connection may have been opened for another agent, or under another policy.
		if c.checkAddresses(o, conn.checkedAddrs, allowPrivate) == nil && conn.isReusable() {
			return conn, nil
		}
		conn.socket.Close()
	}
	p, err := c.openConn(ctx, o, allowPrivate)
	if err != nil {
		return nil, wrapUnavailable(err)
	}
	conn := &httpConn{originConn: p, origin: o, headerLimiter: io.LimitedReader{R: p.Conn, N: math.MaxInt64}, writer: bufio.NewWriterSize(p.Conn, 16<<10)}
	conn.reader = bufio.NewReader(&conn.headerLimiter)
	return conn, nil
}

func (c *Client) takeIdleConn(o Origin, maxAge time.Duration) *httpConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, conn := range slices.Backward(c.idleConns) {
		if conn.origin == o && time.Since(conn.lastUsedAt) < maxAge {
			c.idleConns = slices.Delete(c.idleConns, i, i+1)
			return conn
		}
	}
	return nil
}

func (c *Client) putIdleConn(conn *httpConn) {
	conn.lastUsedAt = time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idleConns = append(c.idleConns, conn)
	if len(c.idleConns) > maxIdleConns {
		c.idleConns[0].socket.Close()
		c.idleConns = slices.Delete(c.idleConns, 0, 1)
	}
}

// CloseExpiredConnections closes the connections that have been idle for longer than idleTimeout.
func (c *Client) CloseExpiredConnections() { c.closeIdleConns(idleTimeout) }

// Close closes every idle connection.
func (c *Client) Close() { c.closeIdleConns(0) }

func (c *Client) closeIdleConns(minAge time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idleConns = slices.DeleteFunc(c.idleConns, func(conn *httpConn) bool {
		stale := time.Since(conn.lastUsedAt) >= minAge
		if stale {
			conn.socket.Close()
		}
		return stale
	})
}

// isReusable reports whether the server has neither closed the connection nor sent unsolicited data.
func (conn *httpConn) isReusable() (wouldBlock bool) {
	socket, ok := conn.socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		var b [1]byte
		_, _, err := syscall.Recvfrom(int(fd), b[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		wouldBlock = errors.Is(err, syscall.EAGAIN)
	}) == nil && wouldBlock
}
