package intercept_test

import (
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outseal/outseal/ledger/chain"
)

func TestPassthroughHostIsNotIntercepted(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoRequest)
	l, err := d.dialProxy().sendConnect("pinned.test:443").startTLS("pinned.test", d.upstreamRoots)
	requireNoError(t, err)
	l.sendText("GET / HTTP/1.1\nHost: pinned.test\n\n").expectResponse(200)
	opened, _ := d.readSyncedRecords(chain.ConnectionOpened)
	l.Close()
	if closed := d.waitForRecord(chain.ConnectionClosed); len(opened) != 1 || closed.Ref != opened[0].ID || closed.Size == 0 {
		t.Errorf("opened as %+v and closed as %+v", opened, closed)
	}
}

func TestPassthroughRequiresTLSWithMatchingSNI(t *testing.T) {
	t.Parallel()
	var arrived atomic.Bool
	d := newFixture(t, func(http.ResponseWriter, *http.Request) { arrived.Store(true) })
	if _, err := d.dialProxy().sendConnect("pinned.test:443").startTLS("api.resend.com", d.upstreamRoots); err == nil {
		t.Error("a handshake for a mail API went through")
	}
	d.waitForRecord(chain.ConnectionClosed, "another host")
	if actual, _ := io.ReadAll(d.dialProxy().sendConnect("pinned.test:80").sendText("GET / HTTP/1.1\nHost: pinned.test\n\n").reader); len(actual) > 0 || arrived.Load() {
		t.Errorf("plain text went through and got %q", actual)
	}
	// The policy's wildcard matches this host, but a mail API is still intercepted.
	d.openTunnel("api.sendgrid.com")
}

func TestWebSocketIsRelayedAndRecorded(t *testing.T) {
	t.Parallel()
	handshake := "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
	for i := 10; i < 30; i++ {
		handshake += fmt.Sprintf("X-%d: %s\r\n", i, strings.Repeat("x", 20))
	}
	handshake += "\r\n"
	d := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "websocket" || r.Header.Get("Connection") != "Upgrade" {
			return
		}
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, handshake+"first")
		_, _ = io.Copy(conn, buffered.Reader)
	})
	l := d.openTunnel("a.site.test").sendText("GET /ws HTTP/1.1\nHost: a.site.test\nConnection: keep-alive, Upgrade\nUpgrade: WebSocket\n\n")
	// One read of a TLS connection returns at most one record.
	record := make([]byte, 16<<10)
	if n, _ := l.Read(record); string(record[:n]) != handshake {
		t.Fatalf("the first record is %q", record[:n])
	}
	frames := make([]byte, len("firstsecond"))
	if _, err := io.ReadFull(l.sendText("second"), frames); err != nil || string(frames) != "firstsecond" {
		t.Fatalf("got %q, %v", frames, err)
	}
	d.waitForRecord(chain.ConnectionOpened, "https://a.site.test/ws")
	l.Close()
	if r := d.waitForRecord(chain.ConnectionClosed); r.Size != int64(len("second")) || r.Status != http.StatusSwitchingProtocols {
		t.Errorf("the record is %+v", r)
	}
}

func TestUnsolicitedUpgradeReturns502(t *testing.T) {
	t.Parallel()
	d := newFixture(t, newRawHandler("HTTP/1.1 101 Switching Protocols\nUpgrade: smtp\n\n"))
	d.dialProxy().sendText("GET https://a.site.test/ HTTP/1.1\nConnection: Upgrade\nUpgrade: smtp\n\n").expectResponse(502, "switched protocols")
}

func TestNodeHandshakeIsDelayed(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoRequest)
	for host, roots := range map[string]*x509.CertPool{"a.site.test": d.roots, "pinned.test": d.upstreamRoots} {
		l := d.dialProxy().sendConnect(host+":443", "Proxy-Connection: close\n")
		start := time.Now()
		if _, err := l.startTLS(host, roots); err != nil || time.Since(start) < 50*time.Millisecond {
			t.Errorf("%s answered after %s: %v", host, time.Since(start), err)
		}
	}
}
