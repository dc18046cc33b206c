package upstream

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
)

var errFakeDial = errors.New("the test opens no connection")

// recordDials requests address with a mock resolver that returns addrs, and returns the calls to the mock dialer.
func recordDials(t *testing.T, config ClientConfig, address string, allowPrivate PrivateAddressFilter, addrs ...string) (dialed []string, err error) {
	t.Helper()
	config.Resolve = func(context.Context, string, string) (found []netip.Addr, _ error) {
		for _, addr := range addrs {
			found = append(found, netip.MustParseAddr(addr))
		}
		return found, nil
	}
	attempts := make(chan string, 10)
	config.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		attempts <- address
		return nil, errFakeDial
	}
	req := newTestRequest(t, http.MethodGet, address, "")
	req.PrivateAddressFilter = allowPrivate
	_, err = NewClient(config).Do(t.Context(), req, nil)
	for len(attempts) > 0 {
		dialed = append(dialed, <-attempts)
	}
	return dialed, err
}

func newTestRequest(t *testing.T, method, address, body string) *Request {
	t.Helper()
	origin, host, target, err := ParseURL(address)
	if err != nil {
		t.Fatal(err)
	}
	return &Request{Origin: origin, Method: method, Host: host, Target: target, Body: []byte(body), SHA256: sha256.Sum256([]byte(body))}
}

func allowAllAddresses(netip.Addr) bool { return true }

func TestOnlyPublicAddressesAreDialedByDefault(t *testing.T) {
	for addr := range strings.FieldsSeq(`127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
		168.63.129.16 224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 fd00:ec2::254 fe80::1%eth0 64:ff9b::a9fe:a9fe 2002:7f00:1::`) {
		dialed, err := recordDials(t, ClientConfig{}, "https://a.test/", nil, addr)
		if _, rejected := errors.AsType[*AddressError](err); !rejected || dialed != nil {
			t.Errorf("%s: dialed %v, %v", addr, dialed, err)
		}
		if dialed, _ := recordDials(t, ClientConfig{}, "https://a.test/", allowAllAddresses, addr); len(dialed) != 1 {
			t.Errorf("%s: dialed %v although policy allows it", addr, dialed)
		}
	}
	dialed, _ := recordDials(t, ClientConfig{}, "https://a.test/", nil, "10.0.0.1", "203.0.113.7", "64:ff9b::cb00:7107")
	slices.Sort(dialed)
	if !slices.Equal(dialed, []string{"203.0.113.7:443", "[64:ff9b::cb00:7107]:443"}) {
		t.Errorf("dialed %v", dialed)
	}
}

func TestOwnListenersAreNeverDialed(t *testing.T) {
	config := ClientConfig{
		OwnListeners: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:7071"), netip.MustParseAddrPort("[::]:7070")},
		Pins:         map[string]netip.AddrPort{"pin.test": netip.MustParseAddrPort("[::ffff:127.0.0.1]:7071")},
	}
	for host := range strings.FieldsSeq("127.0.0.1:7071 0.0.0.0:7071 [::]:7071 [::ffff:7f00:1]:7071 a.test:7071 pin.test 127.0.0.9:7070 [::1]:7070 a.test:7070") {
		dialed, err := recordDials(t, config, "http://"+host, allowAllAddresses, "127.0.0.1")
		if addressErr, _ := errors.AsType[*AddressError](err); addressErr == nil || !addressErr.IsOwnListener || dialed != nil {
			t.Errorf("%s: dialed %v, %v", host, dialed, err)
		}
	}
	for _, host := range []string{"127.0.0.1:7072", "203.0.113.7:7070"} {
		if dialed, _ := recordDials(t, config, "http://"+host, allowAllAddresses); len(dialed) != 1 {
			t.Errorf("%s was not dialed", host)
		}
	}
}

func TestMailUpstreamsAreNeverDialed(t *testing.T) {
	config := ClientConfig{
		MailUpstreams: []Origin{{Host: "localhost", Port: 1025}, {Host: "relay.test", Port: 26}, {Host: "smtp.test", Port: 587}, {Host: "both.test", Port: 1143}},
		Pins: Pins{
			"smtp.test":      netip.MustParseAddrPort("10.0.0.5:10587"),
			"both.test:1143": netip.MustParseAddrPort("10.0.0.6:1143"), "both.test": netip.MustParseAddrPort("10.0.0.6:8080"),
		},
	}
	for host := range strings.FieldsSeq("127.0.0.1:1025 0.0.0.0:1025 a.test:1025 relay.test:26 smtp.test smtp.test:8080 10.0.0.5:10587 both.test:1143") {
		dialed, err := recordDials(t, config, "http://"+host, allowAllAddresses, "127.0.0.1")
		if addressErr, _ := errors.AsType[*AddressError](err); addressErr == nil || !addressErr.IsMailUpstream || dialed != nil {
			t.Errorf("%s: dialed %v, %v", host, dialed, err)
		}
	}
	for host, expected := range map[string]string{"relay.test": "203.0.113.7:80", "both.test": "10.0.0.6:8080", "a.test:1025": "203.0.113.7:1025"} {
		if dialed, _ := recordDials(t, config, "http://"+host, allowAllAddresses, "203.0.113.7"); !slices.Equal(dialed, []string{expected}) {
			t.Errorf("%s: dialed %v", host, dialed)
		}
	}
}

func TestProxyDoesNotBypassAddressFilter(t *testing.T) {
	config := ClientConfig{Proxy: func(Origin) (*url.URL, error) { return url.Parse("http://proxy.test:3128") }}
	if dialed, _ := recordDials(t, config, "https://a.test/", nil, "203.0.113.7", "10.0.0.1"); dialed != nil {
		t.Errorf("dialed %v", dialed)
	}
	if dialed, _ := recordDials(t, config, "https://a.test/", nil); !slices.Equal(dialed, []string{"proxy.test:3128"}) {
		t.Errorf("for a name that only the proxy knows, dialed %v", dialed)
	}
}

// newMockedClient returns a client that always dials a mock server, which responds 204 and reports each request.
func newMockedClient(t *testing.T, config ClientConfig) (*Client, <-chan *http.Request) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	requests := make(chan *http.Request, 10)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				reader := bufio.NewReader(conn)
				for req, err := http.ReadRequest(reader); err == nil; req, err = http.ReadRequest(reader) {
					_, _ = io.Copy(io.Discard, req.Body)
					requests <- req
					fmt.Fprint(conn, "HTTP/1.1 204 No Content\r\n\r\n")
				}
			}()
		}
	}()
	config.Dial = func(_ context.Context, network, _ string) (net.Conn, error) {
		return net.Dial(network, listener.Addr().String())
	}
	client := NewClient(config)
	t.Cleanup(func() {
		client.Close()
		listener.Close()
	})
	return client, requests
}

func TestPooledConnectionIsRecheckedOnReuse(t *testing.T) {
	client, _ := newMockedClient(t, ClientConfig{})
	req := newTestRequest(t, http.MethodGet, "http://10.0.0.1/", "")
	req.PrivateAddressFilter = allowAllAddresses
	reply, err := client.Do(t.Context(), req, nil)
	if err != nil {
		t.Fatal(err)
	}
	reply.Close()
	req.PrivateAddressFilter = nil
	if _, err := client.Do(t.Context(), req, nil); !errors.As(err, new(*AddressError)) {
		t.Errorf("got %v", err)
	}
}

func TestDoRequiresMatchingDigestAndCommit(t *testing.T) {
	client, requests := newMockedClient(t, ClientConfig{})
	req := newTestRequest(t, http.MethodPost, "http://203.0.113.7/first", "ten")
	errNoCommit := errors.New("no commit")
	if _, err := client.Do(t.Context(), req, func() error { return errNoCommit }); !errors.Is(err, errNoCommit) {
		t.Errorf("got %v", err)
	}
	req.Body[0] = 'm'
	if _, err := client.Do(t.Context(), req, nil); !errors.As(err, new(*MismatchError)) {
		t.Errorf("got %v", err)
	}
	reply, err := client.Do(t.Context(), newTestRequest(t, http.MethodPost, "http://203.0.113.7/last", ""), nil)
	if err != nil {
		t.Fatal(err)
	}
	reply.Close()
	if len(requests) != 1 {
		t.Errorf("%d requests arrived, expected 1", len(requests))
	}
}

func TestProxyReceivesCredentialsAndAbsoluteURL(t *testing.T) {
	client, requests := newMockedClient(t, ClientConfig{Proxy: func(Origin) (*url.URL, error) { return url.Parse("http://me:p%40ss@proxy.test:3128") }})
	req := newTestRequest(t, http.MethodGet, "http://203.0.113.7/a?b", "")
	reply, err := client.Do(t.Context(), req, nil)
	if err != nil {
		t.Fatal(err)
	}
	reply.Close()
	conn, err := client.DialTunnel(t.Context(), Origin{UsesTLS: true, Host: "203.0.113.7", Port: 443}, nil)
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	for _, expected := range []string{"http://203.0.113.7/a?b", "203.0.113.7:443"} {
		if r := <-requests; r.RequestURI != expected || r.Header.Get("Proxy-Authorization") != "Basic bWU6cEBzcw==" {
			t.Errorf("the proxy got %s with %v", r.RequestURI, r.Header)
		}
	}
}

func TestParseOriginCanonicalizesHost(t *testing.T) {
	for text, expected := range map[string]string{
		"API.Resend.com.:443": "https://api.resend.com", "a.test:0444": "https://a.test:444", "[::FFFF:1.2.3.4]": "https://1.2.3.4",
		"[2001:DB8:0::1]:8443": "https://[2001:db8::1]:8443", "my_db": "https://my_db", "0bad": "https://0bad", "a.4": "",
		"127.1": "", "0x7f000001": "", "2130706433": "", "0177.0.0.1": "", "a..test": "", "a.test..": "", "": "", "a.test:": "",
		"a.test:0": "", "::1": "", "[fe80::1%eth0]": "", "[::1": "", "bücher.test": "", "a.test/x": "", "me:hunter2@b.test": "",
	} {
		if o, err := ParseOrigin(true, text); (err == nil) != (expected != "") || err == nil && o.String() != expected || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%q gave %v, %v", text, o, err)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	f.Add("HTTPS://A.test.:443?x")
	f.Add("http://[::1]:81/a")
	f.Fuzz(func(t *testing.T, raw string) {
		o, _, target, err := ParseURL(raw)
		if err != nil {
			return
		}
		reparsed, _, sameTarget, err := ParseURL(o.String() + target)
		u, stdErr := url.Parse(o.String())
		if err != nil || stdErr != nil || reparsed != o || sameTarget != target || u.Hostname() != o.Host {
			t.Errorf("%q gave %v, and then %v, %v, %v", raw, o, reparsed, err, stdErr)
		}
	})
}
