package smtpd

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/proxy/agentauth"
	"github.com/outseal/outseal/proxy/certs"
)

const (
	sampleHeader        = "From: agent@corp.example\r\nTo: ann@corp.example\r\nSubject: hello\r\n\r\n"
	mailFrom            = "MAIL FROM:<agent@corp.example>\r\n"
	envelopeCommands    = mailFrom + "RCPT TO:<ann@corp.example>\r\n"
	transactionCommands = envelopeCommands + "DATA\r\n" + sampleHeader + "hi\r\n.\r\n"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func encodeBase64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

// serverFixture is a Server with a real gate and ledger.
type serverFixture struct {
	*Server
	t                   testing.TB
	ledger              *ledger.Ledger
	address, tlsAddress string
	clientTLS           *tls.Config
}

func newFixture(t testing.TB, adjust ...func(*Server)) *serverFixture {
	t.Helper()
	return newFixtureWithOptions(t, ledger.Options{}, func(l net.Listener) net.Listener { return l }, adjust...)
}

func newFixtureWithOptions(t testing.TB, opts ledger.Options, wrap func(net.Listener) net.Listener, adjust ...func(*Server)) *serverFixture {
	t.Helper()
	dir := t.TempDir()
	if opts.ReserveBytes == 0 {
		opts.FS = vfs.NewMem()
	}
	services := gatetest.OpenServices(t, dir, opts, "internal_domains: [corp.example]")
	ca, err := certs.LoadOrCreateCA(dir)
	requireNoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM())

	d := &serverFixture{
		Server: New(Config{Events: services.Events, Gate: services.Gate, Agents: new(agentauth.AgentRegistry), TLS: ca.NewServerConfig()}),
		t:      t, ledger: services.Ledger, clientTLS: &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"},
	}
	for _, f := range adjust {
		f(d.Server)
	}
	listen := func(serve func(net.Listener) error) string {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		requireNoError(t, err)
		go func() { _ = serve(wrap(l)) }()
		return l.Addr().String()
	}
	d.address, d.tlsAddress = listen(d.Serve), listen(d.ServeTLS)
	t.Cleanup(func() { _ = d.Shutdown(t.Context()) })
	return d
}

// listItems returns every message in the ledger, oldest first.
func (f *serverFixture) listItems() (items []item.Item) {
	requireNoError(f.t, f.ledger.View(func(r *ledger.Reader) error {
		items = slices.Collect(queue.ScanItems(r, ledger.Ascending))
		return nil
	}))
	return items
}

// listRejectionCauses returns the recorded causes of rejected input.
func (f *serverFixture) listRejectionCauses() string {
	var causes []string
	requireNoError(f.t, f.ledger.ScanRecords(context.Background(), 0, f.ledger.Size(), func(_ uint64, line []byte) error {
		record, err := chain.ParseRecord(line)
		if record.Type == chain.InputRejected {
			causes = append(causes, record.Cause)
		}
		return err
	}))
	return strings.Join(causes, " ")
}

// assertRecorded checks the recorded rejections, and the bytes of each received message.
func (f *serverFixture) assertRecorded(rejections string, received ...string) {
	f.t.Helper()
	if actual := f.listRejectionCauses(); actual != rejections {
		f.t.Errorf("the rejections on record are %q, expected %q", actual, rejections)
	}
	if items := f.listItems(); !slices.EqualFunc(items, received, func(it item.Item, expected string) bool {
		return it.ReceivedSHA256 == chain.Sum([]byte(expected))
	}) {
		f.t.Errorf("%d messages are on record, and they are not %.300q", len(items), received)
	}
}

// testClient is a raw SMTP client.
type testClient struct {
	t      testing.TB
	conn   net.Conn
	reader *bufio.Reader
}

func (f *serverFixture) dialClient() *testClient {
	f.t.Helper()
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", f.address)
	requireNoError(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	requireNoError(f.t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	return &testClient{f.t, conn, bufio.NewReader(conn)}
}

func (f *serverFixture) dialWithEHLO() *testClient {
	f.t.Helper()
	c := f.dialClient()
	c.sendAndExpect("EHLO agent.test\r\n", "220", "250")
	return c
}

// sendAndExpect sends text, checks the prefix of each reply's last line, and returns the last reply.
func (c *testClient) sendAndExpect(text string, expected ...string) (whole string) {
	c.t.Helper()
	_, err := io.WriteString(c.conn, text)
	requireNoError(c.t, err)
	for _, prefix := range expected {
		line := "000-"
		for whole = ""; line[3] == '-'; whole += line {
			if line, err = c.reader.ReadString('\n'); err != nil {
				c.t.Fatalf("after %.80q: expected %q, got %v", text, prefix, err)
			}
		}
		if !strings.HasPrefix(line, prefix) {
			c.t.Fatalf("after %.80q: expected %q, got %q", text, prefix, line)
		}
	}
	return whole
}

func (c *testClient) wrapTLS(config *tls.Config) {
	c.conn = tls.Client(c.conn, config)
	c.reader.Reset(c.conn)
}

func (c *testClient) startTLS(config *tls.Config) {
	c.t.Helper()
	c.sendAndExpect("STARTTLS\r\n", "220")
	c.wrapTLS(config)
	c.sendAndExpect("EHLO agent.test\r\n", "250")
}

// closeWrite ends the stream cleanly, with close_notify under TLS.
func (c *testClient) closeWrite() {
	c.t.Helper()
	half, _ := c.conn.(interface{ CloseWrite() error })
	requireNoError(c.t, half.CloseWrite())
}

// readRemainingCodes returns the codes of all replies until the server closes the connection.
func (c *testClient) readRemainingCodes() string {
	c.t.Helper()
	text, err := io.ReadAll(c.reader)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("the connection stayed open after %q", text)
	}
	var codes []string
	for line := range strings.Lines(string(text)) {
		if !replyPattern.MatchString(line) {
			c.t.Fatalf("malformed reply %q", line)
		} else if line[3] == ' ' {
			codes = append(codes, line[:3])
		}
	}
	return strings.Join(codes, " ")
}

var replyPattern = regexp.MustCompile(`^[2-5]\d\d[ -][ -~]{0,506}\r\n$`)

// wrappingListener wraps the server side of each connection.
type wrappingListener struct {
	net.Listener
	wrapConn func(net.Conn) net.Conn
}

func (l wrappingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.wrapConn(conn), nil
}

func newListenerWrapper(f func(net.Conn) net.Conn) func(net.Listener) net.Listener {
	return func(l net.Listener) net.Listener { return wrappingListener{l, f} }
}

// logBuffer collects what a Server logs.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) captureLog(s *Server) {
	s.cfg.Log = slog.New(slog.NewTextHandler(writerFunc(func(p []byte) (int, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.text.Write(p)
	}), &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
