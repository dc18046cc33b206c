package intercept_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/dispatch"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/upstream"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/proxy/agentauth"
	"github.com/outseal/outseal/proxy/certs"
	"github.com/outseal/outseal/proxy/intercept"
)

const fixturePolicy = "allow_hosts: [\"*.site.test\"]\npassthrough_hosts: [pinned.test, \"pinned.test:587\", \"*.sendgrid.com\"]\n"

// proxyFixture is the proxy with a real ledger. Every name resolves to a fake address, and every dial connects to the test's
// own server.
type proxyFixture struct {
	t        testing.TB
	addr     string
	services *core.Services
	server   *intercept.Server
	// roots verifies the proxy's certificates, upstreamRoots the upstream's.
	roots, upstreamRoots *x509.CertPool

	mu        sync.Mutex
	dialCount int
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertContains(t testing.TB, text string, substrings ...string) {
	t.Helper()
	for _, expected := range substrings {
		if !strings.Contains(text, expected) {
			t.Errorf("%q is not in:\n%.2000s", expected, text)
		}
	}
}

func newCA(t testing.TB) (*certs.CA, *x509.CertPool) {
	ca, err := certs.LoadOrCreateCA(t.TempDir())
	requireNoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM())
	return ca, roots
}

func listenLoopback(t testing.TB) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

type fixtureConfig struct {
	proxy  intercept.Config
	client upstream.ClientConfig
	ledger ledger.Options
}

func newFixture(t testing.TB, handler http.HandlerFunc, adjust ...func(*fixtureConfig)) *proxyFixture {
	d := &proxyFixture{t: t}
	var siteCA, ca *certs.CA
	siteCA, d.upstreamRoots = newCA(t)
	ca, d.roots = newCA(t)
	site := &http.Server{Handler: handler, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	plain, secure := listenLoopback(t), listenLoopback(t)
	go site.Serve(plain)                                             //nolint:errcheck // it ends with the test
	go site.Serve(tls.NewListener(secure, siteCA.NewServerConfig())) //nolint:errcheck // it ends with the test
	t.Cleanup(func() { site.Close() })

	s := fixtureConfig{
		proxy:  intercept.Config{Agents: new(agentauth.AgentRegistry), CA: ca, MaxConnections: 100, Log: slog.New(slog.DiscardHandler)},
		ledger: ledger.Options{ReserveBytes: 1},
		client: upstream.ClientConfig{
			RootCAs: d.upstreamRoots,
			Resolve: func(_ context.Context, _, host string) ([]netip.Addr, error) {
				if host == "inner.site.test" {
					return []netip.Addr{netip.MustParseAddr("10.1.2.3")}, nil
				}
				return []netip.Addr{netip.MustParseAddr("203.0.113.7")}, nil
			},
			Dial: func(_ context.Context, network, address string) (net.Conn, error) {
				d.mu.Lock()
				defer d.mu.Unlock()
				d.dialCount++
				if strings.HasSuffix(address, ":80") {
					return net.Dial(network, plain.Addr().String())
				}
				return net.Dial(network, secure.Addr().String())
			},
		},
	}
	for _, f := range adjust {
		f(&s)
	}
	d.services = gatetest.OpenServices(t, t.TempDir(), s.ledger, fixturePolicy)
	s.proxy.API = &dispatch.APISender{Ledger: d.services.Ledger, Queue: d.services.Queue, Gate: d.services.Gate, Client: upstream.NewClient(s.client)}
	s.proxy.Credentials, s.proxy.Events, s.proxy.Spool, s.proxy.Gate = d.services.Credentials, d.services.Events, d.services.Spool, d.services.Gate
	d.server = intercept.New(s.proxy)
	front := listenLoopback(t)
	d.addr = front.Addr().String()
	go d.server.Serve(front) //nolint:errcheck // it ends with the test
	t.Cleanup(func() {
		d.server.Shutdown(t.Context())
		s.proxy.API.Client.Close()
	})
	return d
}

func (f *proxyFixture) getDialCount() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.dialCount
}

func (f *proxyFixture) newHTTPClient() *http.Client {
	transport := &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: f.addr}), TLSClientConfig: &tls.Config{RootCAs: f.roots},
		DisableCompression: true, MaxIdleConnsPerHost: 64,
	}
	f.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// readSyncedRecords returns the records of a type that are on disk, and the text of their details.
func (f *proxyFixture) readSyncedRecords(t chain.Type) (records []chain.Record, details string) {
	l := f.services.Ledger
	requireNoError(f.t, l.ScanRecords(context.Background(), 1, l.Size(), func(_ uint64, line []byte) error {
		r, err := chain.ParseRecord(line)
		if r.Type == t {
			records = append(records, r)
		}
		return err
	}))
	requireNoError(f.t, l.View(func(reader *ledger.Reader) error {
		for _, r := range records {
			detail, _ := ledger.ReadJSON[struct{ URL, Note, Text string }](reader, r.Owner(), r.DetailSHA256)
			details += fmt.Sprintln(r.Host, detail)
		}
		return nil
	}))
	return records, details
}

// waitForRecord waits for a record of a type, and returns the last one.
func (f *proxyFixture) waitForRecord(t chain.Type, substrings ...string) chain.Record {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if records, details := f.readSyncedRecords(t); len(records) > 0 {
			assertContains(f.t, details, substrings...)
			return records[len(records)-1]
		}
	}
	f.t.Fatalf("no %s record", t)
	return chain.Record{}
}

// rawClient is a raw connection to the proxy.
type rawClient struct {
	t testing.TB
	net.Conn
	reader *bufio.Reader
}

func (f *proxyFixture) dialProxy() *rawClient {
	conn, err := net.Dial("tcp", f.addr)
	requireNoError(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	requireNoError(f.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &rawClient{f.t, conn, bufio.NewReader(conn)}
}

// sendText writes text with CRLF line endings.
func (c *rawClient) sendText(text string) *rawClient {
	c.t.Helper()
	_, err := io.WriteString(c, strings.ReplaceAll(text, "\n", "\r\n"))
	requireNoError(c.t, err)
	return c
}

// expectResponse reads a response, checks status and substrings, and returns its header and body.
func (c *rawClient) expectResponse(status int, substrings ...string) (http.Header, string) {
	c.t.Helper()
	reply, err := http.ReadResponse(c.reader, nil)
	requireNoError(c.t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	requireNoError(c.t, err)
	if reply.StatusCode != status {
		c.t.Fatalf("got %s, expected %d: %s", reply.Status, status, body)
	}
	assertContains(c.t, string(body), substrings...)
	return reply.Header, string(body)
}

func (c *rawClient) sendConnect(target string, header ...string) *rawClient {
	c.t.Helper()
	c.sendText("CONNECT " + target + " HTTP/1.1\nHost: " + target + "\n" + strings.Join(header, "") + "\n")
	status, err := c.reader.ReadString('\n')
	_, endErr := c.reader.ReadString('\n')
	requireNoError(c.t, errors.Join(err, endErr))
	assertContains(c.t, status, "HTTP/1.1 200")
	return c
}

func (c *rawClient) startTLS(name string, roots *x509.CertPool) (*rawClient, error) {
	conn := tls.Client(c.Conn, &tls.Config{ServerName: name, RootCAs: roots})
	return &rawClient{c.t, conn, bufio.NewReader(conn)}, conn.Handshake()
}

// openTunnel returns an intercepted connection to a host.
func (f *proxyFixture) openTunnel(host string) *rawClient {
	f.t.Helper()
	l, err := f.dialProxy().sendConnect(host+":443").startTLS(host, f.roots)
	requireNoError(f.t, err)
	return l
}

// echoRequest responds with the request as the server received it.
func echoRequest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s host=%s tls=%t length=%d %v %v %s", r.Method, r.RequestURI, r.Host, r.TLS != nil, r.ContentLength, r.Header, r.Trailer, body)
}
