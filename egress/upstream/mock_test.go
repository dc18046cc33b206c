package upstream

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outseal/outseal/mime"
)

const sampleMessage = "From: agent@corp.example\r\nTo: ann@corp.example\r\nSubject: hello\r\n\r\n.a line\r\n"

// disconnectMarker, at the end of a scripted reply, closes the connection.
const disconnectMarker = "<hang up>"

// mockSMTPServer is a scripted upstream. Like the most lenient servers, it ends a message at a single dot between any kind
// of line endings.
type mockSMTPServer struct {
	extensions []string
	// scriptedReplies maps a command prefix, or "." for the end of a message, to a reply.
	scriptedReplies map[string]string
	tlsConfig       *tls.Config
	address         string

	mu       sync.Mutex
	commands []string
	messages []string
	sockets  []net.Conn
	handlers sync.WaitGroup
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listenOnLoopback(t testing.TB) net.Listener {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	requireNoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// newTestTLSConfig returns a certificate for example.com and 127.0.0.1, and its root.
func newTestTLSConfig() (*tls.Config, *x509.CertPool) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return &tls.Config{Certificates: server.TLS.Certificates}, roots
}

// startWithRelay starts the mock and returns a Relay that dials it regardless of the host in cfg.URL.
func (m *mockSMTPServer) startWithRelay(t testing.TB, cfg Config) *Relay {
	t.Helper()
	l := listenOnLoopback(t)
	m.address = l.Addr().String()
	go func() {
		for {
			socket, err := l.Accept()
			if err != nil {
				return
			}
			m.mu.Lock()
			m.sockets = append(m.sockets, socket)
			m.handlers.Go(func() { m.serveConn(socket) })
			m.mu.Unlock()
		}
	}()
	return newTestRelay(t, m.address, cfg)
}

func newTestRelay(t testing.TB, address string, cfg Config) *Relay {
	t.Helper()
	if cfg.URL == "" {
		cfg.URL = "smtp://localhost"
	}
	if cfg.Dial == nil {
		cfg.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	}
	cfg.EHLOName = "outseal.test"
	relay, err := NewRelay(cfg)
	requireNoError(t, err)
	t.Cleanup(relay.Close)
	return relay
}

func (m *mockSMTPServer) serveConn(c net.Conn) {
	defer func() { _ = c.Close() }()
	reader := bufio.NewReader(c)
	for reply := m.selectReply("greeting", "220 mock"); ; {
		text, disconnect := strings.CutSuffix(reply, disconnectMarker)
		if text != "" {
			_, _ = io.WriteString(c, text+"\r\n")
		}
		switch {
		case disconnect:
			return
		case text == "220 go ahead":
			c = tls.Server(c, m.tlsConfig)
			reader.Reset(c)
		case strings.HasPrefix(text, "354"):
			reply = m.receiveMessage(reader)
			continue
		}
		line, err := reader.ReadString('\n')
		if err != nil {
			return
		}
		reply = m.handleCommand(strings.TrimSuffix(line, "\r\n"))
	}
}

func (m *mockSMTPServer) handleCommand(line string) string {
	m.mu.Lock()
	m.commands = append(m.commands, line)
	m.mu.Unlock()
	verb, _, _ := strings.Cut(line, " ")
	defaultReply, ok := map[string]string{
		"EHLO": "250-" + strings.Join(append([]string{"mock"}, m.extensions...), "\r\n250-") + "\r\n250 HELP",
		"DATA": "354 send it", "AUTH": "235 welcome", "STARTTLS": "220 go ahead", "QUIT": "221 bye" + disconnectMarker,
	}[verb]
	if !ok {
		defaultReply = "250 ok"
	}
	return m.selectReply(line, defaultReply)
}

func (m *mockSMTPServer) selectReply(line, defaultReply string) string {
	for prefix, reply := range m.scriptedReplies {
		if strings.HasPrefix(line, prefix) {
			return reply
		}
	}
	return defaultReply
}

func (m *mockSMTPServer) receiveMessage(reader *bufio.Reader) string {
	var message strings.Builder
	for {
		line, err := reader.ReadString('\n')
		if err != nil {
			return disconnectMarker
		}
		if slices.Contains(strings.Split(strings.TrimSuffix(line, "\n"), "\r"), ".") {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.messages = append(m.messages, message.String())
			return m.selectReply(".", "250 2.0.0 taken")
		}
		message.WriteString(strings.TrimPrefix(line, "."))
	}
}

// closeAndCollect closes relay and returns everything that the mock received.
func (m *mockSMTPServer) closeAndCollect(relay *Relay) (commands string, messages []string, connections int) {
	relay.Close()
	m.handlers.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Join(m.commands, "|"), m.messages, len(m.sockets)
}

func newTestMail(payload string, to ...mime.Address) Mail {
	if to == nil {
		to = []mime.Address{"ann@corp.example"}
	}
	return Mail{
		Envelope:    mime.Envelope{From: "agent@corp.example", To: to},
		OpenPayload: newPayloadOpener(payload), Size: int64(len(payload)), SHA256: sha256.Sum256([]byte(payload)),
	}
}

func newPayloadOpener(payload string) func() (io.ReadCloser, error) {
	stored := []byte(payload)
	return func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(stored)), nil }
}

func allowCommit(WireInfo) error { return nil }

func extractReplyCodes(replies []Reply) []int {
	var out []int
	for _, r := range replies {
		out = append(out, r.Code)
	}
	return out
}

func setTimeouts(relay *Relay, d time.Duration) {
	relay.destination.(*smtpServer).timeouts = timeouts{connectTimeout: d, commandTimeout: d, finalReplyTimeout: d, idleTimeout: d}
}

type writeCountingConn struct {
	net.Conn
	writeCount *atomic.Int32
}

func (c writeCountingConn) Write(p []byte) (int, error) {
	c.writeCount.Add(1)
	return c.Conn.Write(p)
}
