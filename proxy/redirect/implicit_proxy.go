package redirect

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/outseal/outseal/proxy/listener"
)

// maxPrefixBytes bounds the input that is read to find a host name.
const maxPrefixBytes = 256 << 10

// implicitProxyConn adapts a client that is not configured for a proxy: it prepends a CONNECT request and discards the
// response. Redirected and explicit clients thus share one code path and the same rules.
type implicitProxyConn struct {
	net.Conn
	destination netip.AddrPort
	// reader is nil until the first Read, which runs under the proxy's deadline.
	reader          io.Reader
	responseStarted atomic.Bool
}

func (p *implicitProxyConn) Read(b []byte) (int, error) {
	if p.reader == nil {
		var prefix bytes.Buffer
		host, err := sniffHost(io.TeeReader(io.LimitReader(p.Conn, maxPrefixBytes), &prefix))
		if err != nil {
			return 0, err
		}
		// The proxy resolves the name itself, so the original destination is used only without a name, and is then evaluated
		// as an IP address.
		if len(host) > 253 || !hostNamePattern.MatchString(host) {
			host = p.destination.Addr().String()
		}
		target := net.JoinHostPort(host, strconv.Itoa(int(p.destination.Port())))
		p.reader = io.MultiReader(strings.NewReader(fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)), &prefix, p.Conn)
	}
	return p.reader.Read(b)
}

func (p *implicitProxyConn) Write(b []byte) (int, error) {
	if p.responseStarted.Swap(true) || !bytes.HasPrefix(b, []byte("HTTP/1.1 200 ")) {
		return p.Conn.Write(b)
	}
	_, rest, _ := bytes.Cut(b, []byte("\r\n\r\n"))
	n, err := p.Conn.Write(rest)
	return len(b) - len(rest) + n, err
}

// CloseWrite lets a tunnel propagate a half-close.
func (p *implicitProxyConn) CloseWrite() error {
	if half, ok := p.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return p.Close()
}

var hostNamePattern = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// sniffHost returns the host name in a TLS ClientHello or an HTTP request, or "" for other input. It fails only if the
// client sends nothing.
func sniffHost(prefix io.Reader) (host string, err error) {
	in := bufio.NewReader(prefix)
	first, err := in.Peek(1)
	if err != nil {
		return "", err
	}
	if first[0] != listener.TLSHandshakeByte {
		if request, err := http.ReadRequest(in); err == nil {
			host = (&url.URL{Host: request.Host}).Hostname()
		}
		return host, nil
	}
	host, _ = listener.ReadServerName(in)
	return host, nil
}
