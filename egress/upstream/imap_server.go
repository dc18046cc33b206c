package upstream

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// IMAPServer opens connections to an IMAP upstream. It is safe for concurrent use.
type IMAPServer struct{ endpoint }

// NewIMAPServer validates cfg, whose URL is imap:// or imaps://. It opens no connection.
func NewIMAPServer(cfg Config) (*IMAPServer, error) {
	target, err := newEndpoint(cfg, "imap", func(e endpoint) string {
		if e.scheme == "imaps" {
			return "993"
		}
		return "143"
	})
	if err != nil {
		return nil, err
	}
	if target.credentials.User == "" {
		return nil, errors.New("the IMAP upstream needs a user name, and a password or token")
	}
	return &IMAPServer{target}, nil
}

// String returns the URL without credentials.
func (s *IMAPServer) String() string { return s.redactedURL() }

// User returns the login user name.
func (s *IMAPServer) User() string { return s.credentials.User }

// CheckConnection connects, logs in and logs out.
func (s *IMAPServer) CheckConnection(ctx context.Context) error {
	c, err := s.Connect(ctx)
	if err == nil {
		c.logOut()
	}
	return err
}

// Connect returns an authenticated connection, with TLS where required. Its errors wrap ErrUnavailable.
func (s *IMAPServer) Connect(ctx context.Context) (*IMAPConn, error) {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeouts.connectTimeout)
	defer cancel()
	socket, err := s.dial(ctx, "tcp", s.address)
	if err != nil {
		return nil, wrapUnavailable(fmt.Errorf("%s: %w", s, err))
	}
	c := &IMAPConn{socket: socket, stream: socket, ReadTimeout: defaultTimeouts.finalReplyTimeout}
	c.reader = bufio.NewReaderSize(deadlineReader{c}, chunkSize)
	stop := context.AfterFunc(ctx, c.Close)
	err = s.initializeSession(ctx, c)
	if !stop() {
		err = errors.Join(ctx.Err(), err)
	}
	if err != nil {
		c.Close()
		return nil, wrapUnavailable(fmt.Errorf("%s: %w", s, err))
	}
	return c, nil
}

func (s *IMAPServer) initializeSession(ctx context.Context, c *IMAPConn) error {
	if s.scheme == "imaps" {
		if err := c.handshake(ctx, s.tlsConfig); err != nil {
			return err
		}
	}
	greeting, err := c.ReadResponse(nil)
	if err != nil {
		return fmt.Errorf("no greeting (port 993 needs imaps://): %w", err)
	}
	// STARTTLS is not permitted after PREAUTH.
	if greeting.Kind != "OK" {
		return c.newRejectionError("the connection", greeting)
	}
	if err := c.refreshCapabilities(); err != nil {
		return err
	}
	if s.scheme == "imap" {
		if err := s.upgradeToTLS(ctx, c); err != nil {
			return err
		}
	}
	if err := c.logIn(ctx, s.credentials); err != nil {
		return err
	}
	return c.refreshCapabilities()
}

// upgradeToTLS runs STARTTLS. A loopback server, whose certificate is usually self-signed, is used in plaintext unless it
// advertises LOGINDISABLED or root CAs are configured.
func (s *IMAPServer) upgradeToTLS(ctx context.Context, c *IMAPConn) error {
	switch offered := c.hasCapability("STARTTLS"); {
	case s.isLoopbackConn(c.socket) && (!offered || s.tlsConfig.RootCAs == nil && !c.hasCapability("LOGINDISABLED")):
		return nil
	case !offered:
		return errors.New("the server does not offer STARTTLS, which is required unless the host is loopback")
	}
	if err := c.runCommand("STARTTLS", "STARTTLS"); err != nil {
		return err
	}
	if c.reader.Buffered() > 0 {
		return errors.New("clear text followed the reply to STARTTLS")
	}
	if err := c.handshake(ctx, s.tlsConfig); err != nil {
		return err
	}
	return c.refreshCapabilities()
}

func (c *IMAPConn) handshake(ctx context.Context, config *tls.Config) error {
	tlsConn, err := handshakeTLS(ctx, c.socket, config, "port 143 needs imap://")
	if err != nil {
		return err
	}
	c.stream = tlsConn
	return nil
}

func (c *IMAPConn) refreshCapabilities() error { return c.runCommand("CAPABILITY", "CAPABILITY") }

func (c *IMAPConn) hasCapability(capability string) bool {
	return slices.Contains(c.Capabilities, capability)
}

func (c *IMAPConn) logIn(ctx context.Context, login Credentials) error {
	secret, err := login.getSecret(ctx)
	if err != nil {
		return fmt.Errorf("get the upstream credential: %w", err)
	}
	c.secrets = append(c.secrets, secret)
	for _, m := range login.listMechanisms(secret) {
		if !c.hasCapability("AUTH=" + m.name) {
			continue
		}
		var responses []string
		for _, response := range slices.Concat([]string{m.initialResponse}[:min(1, len(m.initialResponse))], m.responses) {
			responses = append(responses, base64.StdEncoding.EncodeToString([]byte(response)))
		}
		c.secrets = append(c.secrets, responses...)
		return login.notifyIfRejected(c.runCommand("the login", "AUTHENTICATE "+m.name, responses...))
	}
	if login.GetToken != nil || c.hasCapability("LOGINDISABLED") {
		return fmt.Errorf("the server supports no authentication mechanism for these credentials; it offers %.300q", strings.Join(c.Capabilities, " "))
	}
	return c.runCommand("the login", fmt.Sprintf("LOGIN {%d}", len(login.User)), fmt.Sprintf("%s {%d}", login.User, len(secret)), secret)
}

// Append adds Outseal's own message to INBOX. As with Relay.Send, the server can accept it only after commit succeeds.
func (s *IMAPServer) Append(ctx context.Context, message []byte, commit func() error) error {
	c, err := s.Connect(ctx)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, c.Close)()
	defer c.logOut()
	r, err := c.sendCommand(fmt.Sprintf("%s APPEND INBOX {%d}", commandTag, len(message)))
	if err == nil && r.Tag == "+" {
		if err := commit(); err != nil {
			c.Close()
			return err
		}
		if r, err = c.sendCommand(string(message)); err != nil {
			return wrapResultUnknown(err)
		}
	}
	if err == nil && r.Kind != "OK" {
		err = c.newRejectionError("APPEND", r)
	}
	return err
}
