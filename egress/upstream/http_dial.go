package upstream

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"
)

const (
	connectTimeout = 30 * time.Second
	// connectionAttemptDelay is the delay between dials of successive addresses (RFC 8305 section 5).
	connectionAttemptDelay = 250 * time.Millisecond
	// Behind a corporate proxy, DNS queries for external names often get no response.
	proxiedLookupTimeout = 2 * time.Second
)

// originConn is a connection to an origin, either direct or through a proxy.
type originConn struct {
	net.Conn
	// socket is the TCP connection under any TLS.
	socket net.Conn
	// checkedAddrs holds the addresses that passed checkAddress. It is empty for a pinned origin.
	checkedAddrs []netip.Addr
	// proxy is set when requests go to a corporate proxy in absolute form.
	proxy *url.URL
}

// DialTunnel connects to o for a byte stream that Outseal does not inspect.
func (c *Client) DialTunnel(ctx context.Context, o Origin, allowPrivate PrivateAddressFilter) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	p, err := c.dialOrigin(ctx, o, allowPrivate)
	return p.Conn, err
}

// openConn connects to o, and starts TLS if o.UsesTLS.
func (c *Client) openConn(ctx context.Context, o Origin, allowPrivate PrivateAddressFilter) (originConn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	p, err := c.dialOrigin(ctx, o, allowPrivate)
	if err == nil && o.UsesTLS {
		p.Conn, err = c.startTLS(ctx, p.Conn, o.Host)
	}
	return p, err
}

func (c *Client) startTLS(ctx context.Context, plain net.Conn, host string) (net.Conn, error) {
	conn := tls.Client(plain, &tls.Config{
		ServerName: host, RootCAs: c.config.RootCAs, MinVersion: tls.VersionTLS12,
		NextProtos: []string{"http/1.1"}, ClientSessionCache: c.tlsSessionCache,
	})
	if err := conn.HandshakeContext(ctx); err != nil {
		plain.Close()
		return nil, fmt.Errorf("TLS with %s: %w", host, err)
	}
	return conn, nil
}

// dialOrigin resolves o.Host once, checks the resulting addresses and dials one of those that pass.
func (c *Client) dialOrigin(ctx context.Context, o Origin, allowPrivate PrivateAddressFilter) (p originConn, err error) {
	if c.isMailServerOrigin(o) {
		return p, &AddressError{Origin: o, IsMailUpstream: true}
	}
	if pin := c.config.Pins[c.config.Pins.FindKey(o)]; pin.IsValid() {
		if c.isOwnListener(pin) {
			return p, &AddressError{Origin: o, Addr: pin, IsOwnListener: true}
		}
		p.Conn, err = c.config.Dial(ctx, "tcp", pin.String())
		p.socket = p.Conn
		return p, err
	}
	proxy, err := c.config.Proxy(o)
	if err != nil {
		return p, err
	}
	if proxy != nil {
		return c.dialThroughProxy(ctx, o, allowPrivate, proxy)
	}
	found, err := c.resolveHost(ctx, o.Host)
	for _, ip := range found {
		if checkErr := c.checkAddress(o, ip, allowPrivate); checkErr == nil {
			p.checkedAddrs = append(p.checkedAddrs, ip)
		} else {
			err = checkErr
		}
	}
	if len(p.checkedAddrs) == 0 {
		return p, cmp.Or(err, fmt.Errorf("%s has no address", o.Host))
	}
	p.Conn, err = c.dialParallel(ctx, p.checkedAddrs, o.Port)
	p.socket = p.Conn
	return p, err
}

func (c *Client) resolveHost(ctx context.Context, host string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{normalizeIP(ip)}, nil
	}
	found, err := c.config.Resolve(ctx, "ip", host)
	addrs := make([]netip.Addr, len(found))
	for i, ip := range found {
		addrs[i] = normalizeIP(ip)
	}
	return addrs, err
}

// dialParallel returns the first connection that succeeds, so that an unreachable address or IPv6 route adds little delay.
func (c *Client) dialParallel(ctx context.Context, addrs []netip.Addr, port int) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type dialResult struct {
		conn net.Conn
		err  error
	}
	results := make(chan dialResult)
	var firstErr error
	for pendingCount := 0; pendingCount > 0 || len(addrs) > 0; {
		var nextAttempt <-chan time.Time
		if len(addrs) > 0 {
			address := netip.AddrPortFrom(addrs[0], uint16(port)).String()
			addrs, pendingCount, nextAttempt = addrs[1:], pendingCount+1, time.After(connectionAttemptDelay)
			go func() {
				conn, err := c.config.Dial(ctx, "tcp", address)
				select {
				case results <- dialResult{conn, err}:
				case <-ctx.Done():
					if err == nil {
						conn.Close()
					}
				}
			}()
		}
		select {
		case result := <-results:
			if result.err == nil {
				return result.conn, nil
			}
			pendingCount, firstErr = pendingCount-1, cmp.Or(firstErr, result.err)
		case <-nextAttempt:
		case <-ctx.Done():
			return nil, fmt.Errorf("connecting: %w", ctx.Err())
		}
	}
	return nil, firstErr
}

// dialThroughProxy passes the host name to proxy, whose own rules need it. The proxy may select any address, so every
// locally resolved address must pass the check.
func (c *Client) dialThroughProxy(ctx context.Context, o Origin, allowPrivate PrivateAddressFilter, proxy *url.URL) (p originConn, err error) {
	lookupCtx, cancel := context.WithTimeout(ctx, proxiedLookupTimeout)
	defer cancel()
	p.checkedAddrs, _ = c.resolveHost(lookupCtx, o.Host) // The name may be resolvable only by the proxy.
	if err := c.checkAddresses(o, p.checkedAddrs, allowPrivate); err != nil {
		return p, err
	}
	proxyOrigin, err := ParseOrigin(proxy.Scheme == "https", proxy.Host)
	if err == nil {
		p.socket, err = c.config.Dial(ctx, "tcp", proxyOrigin.Address())
	}
	p.Conn = p.socket
	if err == nil && proxyOrigin.UsesTLS {
		p.Conn, err = c.startTLS(ctx, p.socket, proxyOrigin.Host)
	}
	if err == nil && !o.UsesTLS {
		p.proxy = proxy
	} else if err == nil {
		if err = requestTunnel(ctx, p.Conn, o, proxy); err != nil {
			p.socket.Close()
		}
	}
	if err != nil {
		return originConn{}, fmt.Errorf("the upstream proxy %s: %w", proxy.Host, err)
	}
	return p, nil
}

func (c *Client) checkAddresses(o Origin, addrs []netip.Addr, allowPrivate PrivateAddressFilter) (err error) {
	for _, ip := range addrs {
		err = cmp.Or(err, c.checkAddress(o, ip, allowPrivate))
	}
	return err
}

func requestTunnel(ctx context.Context, conn net.Conn, o Origin, proxy *url.URL) error {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := fmt.Fprintf(conn, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n%[2]s\r\n", o.Address(), formatProxyAuthorization(proxy)); err != nil {
		return err
	}
	// The client sends first in TLS, so the buffered reader cannot consume bytes that follow the response.
	reply, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxResponseHeaderBytes)), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // its body is the tunnel
	if err == nil && reply.StatusCode/100 != 2 {
		err = fmt.Errorf("CONNECT %s failed with status %.100s", o.Address(), reply.Status)
	}
	return err
}

// formatProxyAuthorization returns a complete header line, or "" if proxy has no credentials.
func formatProxyAuthorization(proxy *url.URL) string {
	if proxy.User == nil {
		return ""
	}
	password, _ := proxy.User.Password()
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)) + "\r\n"
}
