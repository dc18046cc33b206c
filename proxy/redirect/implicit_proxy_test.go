package redirect

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
)

// fakeConn returns fixed input and records its output.
type fakeConn struct {
	net.Conn
	input  io.Reader
	output bytes.Buffer
}

func (c *fakeConn) Read(b []byte) (int, error)  { return c.input.Read(b) }
func (c *fakeConn) Write(b []byte) (int, error) { return c.output.Write(b) }

func buildClientHello(name string) string {
	client := &fakeConn{input: strings.NewReader("")}
	_ = tls.Client(client, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() // There is no server.
	return client.output.String()
}

// readConnectTarget returns the target of the generated CONNECT, and checks that exactly the client's bytes follow it.
func readConnectTarget(t *testing.T, prefix, destination string) string {
	t.Helper()
	in := bufio.NewReader(&implicitProxyConn{Conn: &fakeConn{input: strings.NewReader(prefix)}, destination: netip.MustParseAddrPort(destination)})
	request, err := http.ReadRequest(in)
	if err != nil || request.Method != http.MethodConnect || len(request.Header) != 0 {
		t.Fatalf("%q gave %v, %v", prefix, request, err)
	}
	if rest, _ := io.ReadAll(in); string(rest) != prefix {
		t.Errorf("%q became %q", prefix, rest)
	}
	return request.RequestURI
}

func TestConnectTargetUsesRequestedHost(t *testing.T) {
	for _, c := range []struct{ prefix, destination, expected string }{
		{buildClientHello("api.example"), "192.0.2.1:443", "api.example:443"},
		{buildClientHello(""), "[2001:db8::1]:443", "[2001:db8::1]:443"},
		{buildClientHello("a.example:443 HTTP/1.1\r\nX: y"), "192.0.2.1:443", "192.0.2.1:443"},
		{"POST / HTTP/1.1\r\nHost: api.example:25\r\nContent-Length: 2\r\n\r\nhi", "192.0.2.1:80", "api.example:80"},
		{"GET / HTTP/1.0\r\n\r\n", "192.0.2.1:80", "192.0.2.1:80"},
		{"SSH-2.0-x\r\n", "192.0.2.1:443", "192.0.2.1:443"},
		{"GET /" + strings.Repeat("a", 2*maxPrefixBytes), "192.0.2.1:80", "192.0.2.1:80"},
	} {
		if actual := readConnectTarget(t, c.prefix, c.destination); actual != c.expected {
			t.Errorf("%.40q: got %s, expected %s", c.prefix, actual, c.expected)
		}
	}
}

func TestOnlyConnectResponseIsDiscarded(t *testing.T) {
	const established, reply, busy = "HTTP/1.1 200 Connection established\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n", "HTTP/1.1 503 Busy\r\n\r\n"
	for expected, writes := range map[string][]string{reply: {established, reply}, busy: {busy}} {
		client := new(fakeConn)
		conn := &implicitProxyConn{Conn: client}
		for _, text := range writes {
			if n, err := io.WriteString(conn, text); n != len(text) || err != nil {
				t.Fatal(n, err)
			}
		}
		if client.output.String() != expected {
			t.Errorf("the client received %q, expected %q", &client.output, expected)
		}
	}
}

func FuzzSniffHost(f *testing.F) {
	f.Add(buildClientHello("api.example"))
	f.Add("GET / HTTP/1.1\r\nHost: api.example\r\n\r\n")
	f.Fuzz(func(t *testing.T, prefix string) {
		if prefix != "" && !strings.HasSuffix(readConnectTarget(t, prefix, "192.0.2.1:443"), ":443") {
			t.Error("the port changed")
		}
	})
}
