package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// endpoint is the address, TLS configuration and credentials of an SMTP or IMAP upstream.
type endpoint struct {
	scheme, address string
	isLoopback      bool
	credentials     Credentials
	tlsConfig       *tls.Config
	dial            func(ctx context.Context, network, addr string) (net.Conn, error)
}

func newEndpoint(cfg Config, protocol string, defaultPort func(endpoint) string) (endpoint, error) {
	// No error quotes the URL: in a malformed one, any part may be the password.
	u, err := url.Parse(strings.TrimSpace(cfg.URL))
	if err != nil || u.Scheme != protocol && u.Scheme != protocol+"s" ||
		u.Hostname() == "" || strings.Trim(u.Path, "/") != "" || strings.ContainsAny(cfg.URL, "?#") {
		return endpoint{}, fmt.Errorf("the upstream URL must be %s[s]://[USER:PASSWORD@]HOST[:PORT], with special characters in the login percent-encoded", protocol)
	}
	e := endpoint{
		scheme: u.Scheme, isLoopback: isLoopback(u.Hostname()), dial: cfg.Dial,
		tlsConfig: &tls.Config{ServerName: u.Hostname(), RootCAs: cfg.RootCAs, MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(1)},
	}
	port := cmp.Or(u.Port(), defaultPort(e))
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return endpoint{}, errors.New("the upstream port must be between 1 and 65535")
	}
	e.address = net.JoinHostPort(u.Hostname(), port)
	if e.dial == nil {
		e.dial = new(net.Dialer).DialContext
	}
	e.credentials, err = mergeCredentials(cfg.Credentials, u.User)
	return e, err
}

func mergeCredentials(login Credentials, userinfo *url.Userinfo) (Credentials, error) {
	login.User = cmp.Or(login.User, userinfo.Username())
	if password, ok := userinfo.Password(); ok && login.GetPassword == nil {
		login.GetPassword = func() (string, error) { return password, nil }
	}
	switch hasSecret := login.GetPassword != nil || login.GetToken != nil; {
	case hasSecret && login.User == "":
		return Credentials{}, errors.New("the upstream login has a password or token but no user name")
	case !hasSecret && login.User != "":
		return Credentials{}, errors.New("the upstream login has a user name but no password or token")
	}
	return login, nil
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (e endpoint) redactedURL() string { return e.scheme + "://" + e.address }

// isLoopbackConn reports whether the host and socket's peer are both loopback, in which case TLS is optional.
func (e endpoint) isLoopbackConn(socket net.Conn) bool {
	peer, _ := socket.RemoteAddr().(*net.TCPAddr)
	return e.isLoopback && peer != nil && peer.IP.IsLoopback()
}

// handshakeTLS runs the client handshake on socket. The error includes hint if the server responds in plaintext.
func handshakeTLS(ctx context.Context, socket net.Conn, config *tls.Config, hint string) (*tls.Conn, error) {
	tlsConn := tls.Client(socket, config)
	if err := tlsConn.HandshakeContext(ctx); errors.As(err, new(tls.RecordHeaderError)) {
		return nil, fmt.Errorf("TLS (%s): %w", hint, err)
	} else if err != nil {
		return nil, fmt.Errorf("TLS: %w", err)
	}
	return tlsConn, nil
}
