package testenv

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/emersion/go-imap/v2"
	"github.com/emersion/go-imap/v2/imapserver"
	"github.com/emersion/go-imap/v2/imapserver/imapmemserver"

	"github.com/outseal/outseal/egress/upstream"
)

// Settings of a server with a mailbox.
const (
	UpstreamPassword = "the-real-one-7Qx"
	MailboxPolicy    = DefaultPolicy + "limits: {recipients: 1000}\n"
)

// StartMemoryIMAP serves one empty mailbox. wrap, if set, wraps each session.
func StartMemoryIMAP(t testing.TB, wrap func(imapserver.Session) imapserver.Session) string {
	user, accounts := imapmemserver.NewUser(AgentAddress, UpstreamPassword), imapmemserver.New()
	RequireNoError(t, user.Create("INBOX", nil))
	RequireNoError(t, user.Create("Sent", nil))
	accounts.AddUser(user)
	server := imapserver.New(&imapserver.Options{
		NewSession: func(*imapserver.Conn) (imapserver.Session, *imapserver.GreetingData, error) {
			if wrap != nil {
				return wrap(accounts.NewSession()), nil, nil
			}
			return accounts.NewSession(), nil, nil
		},
		Caps: imap.CapSet{imap.CapIMAP4rev1: {}}, InsecureAuth: true, Logger: log.New(io.Discard, "", 0),
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	RequireNoError(t, err)
	go server.Serve(listener) //nolint:errcheck // It ends when the server is closed.
	t.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

// BuildMailboxArgs returns the flags that proxy IMAP to the upstream at address.
func BuildMailboxArgs(t testing.TB, address string) []string {
	return []string{
		"--imap", "127.0.0.1:0", "--imap-upstream", "imap://" + address,
		"--imap-user", AgentAddress, "--imap-password-file", WriteTempFile(t, "password", UpstreamPassword+"\n"),
	}
}

// IMAPClient is a line-based IMAP client.
type IMAPClient struct {
	T        testing.TB
	Conn     net.Conn
	reader   *bufio.Reader
	Greeting string
}

// NewIMAPClient returns a client on conn, which is closed when the test ends.
func NewIMAPClient(t testing.TB, conn net.Conn) *IMAPClient {
	t.Cleanup(func() { conn.Close() })
	return &IMAPClient{T: t, Conn: conn, reader: bufio.NewReader(conn)}
}

// DialIMAP connects to address and reads the greeting.
func DialIMAP(t testing.TB, address string) *IMAPClient {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	RequireNoError(t, err)
	c := NewIMAPClient(t, conn)
	c.Greeting = c.ReadUntil("* ")
	return c
}

// LoginIMAP connects to address and logs in as AgentAddress.
func LoginIMAP(t testing.TB, address, password string) *IMAPClient {
	t.Helper()
	c := DialIMAP(t, address)
	c.RequireOK("LOGIN %s %q", AgentAddress, password)
	return c
}

// ReadUntil returns the server's output up to a line that starts with prefix, or EOF.
func (c *IMAPClient) ReadUntil(prefix string) string {
	c.T.Helper()
	RequireNoError(c.T, c.Conn.SetReadDeadline(time.Now().Add(time.Minute)))
	var response strings.Builder
	for {
		line, err := c.reader.ReadString('\n')
		response.WriteString(line)
		if errors.Is(err, io.EOF) || strings.HasPrefix(line, prefix) {
			return response.String()
		}
		RequireNoError(c.T, err)
		if size, found := upstream.ParseLiteralSize([]byte(line)); found {
			_, err = io.CopyN(&response, c.reader, int64(size))
			RequireNoError(c.T, err)
		}
	}
}

// WriteText writes text to the connection unchanged.
func (c *IMAPClient) WriteText(text string) {
	_, err := io.WriteString(c.Conn, text)
	RequireNoError(c.T, err)
}

// SendCommand sends a tagged command and returns the whole response.
func (c *IMAPClient) SendCommand(format string, args ...any) string {
	c.T.Helper()
	c.WriteText("t " + fmt.Sprintf(format, args...) + "\r\n")
	return c.ReadUntil("t ")
}

// RequireOK is SendCommand for a command that must succeed.
func (c *IMAPClient) RequireOK(format string, args ...any) string {
	c.T.Helper()
	response := c.SendCommand(format, args...)
	if !strings.Contains("\n"+response, "\nt OK") {
		c.T.Fatalf("%s was answered with %q", format, response)
	}
	return response
}
