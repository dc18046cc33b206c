package testenv

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/emersion/go-imap/v2/imapserver"
	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
)

// mockSASLServer accepts one SASL response, which must contain secret.
type mockSASLServer struct {
	secret    *atomic.Value
	onSuccess func() error
}

func (s mockSASLServer) Next(response []byte) ([]byte, bool, error) {
	if response == nil {
		return []byte{}, false, nil
	}
	if text := string(response); !strings.Contains(text, AgentAddress) || !strings.Contains(text, fmt.Sprint(s.secret.Load())) {
		return nil, true, errors.New("wrong secret")
	}
	return nil, true, s.onSuccess()
}

// authSession is an SMTP or IMAP session that accepts one SASL mechanism.
type authSession struct {
	mechanism string
	secret    *atomic.Value
}

type authIMAPSession struct {
	imapserver.Session
	authSession
}

func (s authIMAPSession) AuthenticateMechanisms() []string { return []string{s.mechanism} }

func (s authIMAPSession) Authenticate(string) (sasl.Server, error) {
	return mockSASLServer{s.secret, func() error { return s.Login(AgentAddress, UpstreamPassword) }}, nil
}

func (s authSession) AuthMechanisms() []string { return []string{s.mechanism} }
func (s authSession) Auth(string) (sasl.Server, error) {
	return mockSASLServer{s.secret, func() error { return nil }}, nil
}
func (authSession) Mail(string, *smtp.MailOptions) error { return nil }
func (authSession) Rcpt(string, *smtp.RcptOptions) error { return nil }
func (authSession) Data(io.Reader) error                 { return nil }
func (authSession) Reset()                               {}
func (authSession) Logout() error                        { return nil }

// StartMockAuthProvider returns the flags for an SMTP and an IMAP server that share a secret.
func StartMockAuthProvider(t *testing.T, mechanism, secret string) (flags []string, current *atomic.Value) {
	g := authSession{mechanism, new(atomic.Value)}
	g.secret.Store(secret)
	server := smtp.NewServer(smtp.BackendFunc(func(*smtp.Conn) (smtp.Session, error) { return g, nil }))
	server.AllowInsecureAuth, server.ErrorLog = true, log.New(io.Discard, "", 0)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	RequireNoError(t, err)
	go server.Serve(listener) //nolint:errcheck // It ends when the server is closed.
	t.Cleanup(func() { server.Close() })
	box := StartMemoryIMAP(t, func(s imapserver.Session) imapserver.Session { return authIMAPSession{s, g} })
	return []string{"--upstream", "smtp://" + listener.Addr().String(), "--imap-upstream", "imap://" + box}, g.secret
}
