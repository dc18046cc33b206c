package intercept_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/ledger/chain"
)

func TestRequestsAreForwardedUnchanged(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoRequest)
	const target = "/a%2Fb//c/../{d}?x=%7e&y=+;z"
	modes := map[string]struct {
		openClient func() *rawClient
		prefix     string
		usesTLS    bool
	}{
		"plain":              {d.dialProxy, "http://a.site.test", false},
		"absolute https":     {d.dialProxy, "https://a.site.test", true},
		"intercepted":        {func() *rawClient { return d.openTunnel("a.site.test") }, "", true},
		"plain in a CONNECT": {func() *rawClient { return d.dialProxy().sendConnect("a.site.test:80") }, "", false},
	}
	for name, mode := range modes {
		l := mode.openClient()
		for rest, expected := range map[string]string{
			"\n":                        "length=0 map[] map[] ",
			"Content-Length: 0\n\n":     "length=0 map[Content-Length:[0]] map[] ",
			"Content-Length: 2\n\nhi\n": "length=2 map[Content-Length:[2]] map[] hi",
			"Proxy-Authorization: Bearer x\nConnection: X-Hop\nX-Hop: 1\nOutseal-Note: 1\nUpgrade: h2c\nX-Kept: 1\n\n": "length=0 map[X-Kept:[1]] map[] ",
			"Transfer-Encoding: chunked\nTrailer: Sum\n\n1\nh\n1\ni\n0\nSum: 7\n\n":                                    "length=-1 map[] map[Sum:[7]] hi",
		} {
			_, actual := l.sendText("PUT " + mode.prefix + target + " HTTP/1.1\nHost: a.site.test\n" + rest).expectResponse(200)
			expected = fmt.Sprintf("PUT %s host=a.site.test tls=%t %s", target, mode.usesTLS, expected)
			if actual != expected {
				t.Errorf("%s: the server saw\n%s, expected\n%s", name, actual, expected)
			}
		}
	}
	if d.getDialCount() > 4 {
		t.Errorf("%d connections were opened for two origins", d.getDialCount())
	}
}

func TestRequestIsSyncedBeforeForwarding(t *testing.T) {
	t.Parallel()
	var d *proxyFixture
	d = newFixture(t, func(w http.ResponseWriter, _ *http.Request) {
		records, _ := d.readSyncedRecords(chain.RequestSending)
		fmt.Fprint(w, len(records))
	})
	l := d.openTunnel("a.site.test")
	for n := 1; n <= 20; n++ {
		l.sendText("POST /users/sam?q=private-words&flag HTTP/1.1\nHost: a.site.test\nAuthorization: Bearer x\nContent-Length: 2\n\nhi").expectResponse(200, fmt.Sprint(n))
	}
	records, details := d.readSyncedRecords(chain.RequestSending)
	if r := records[0]; r.PayloadSHA256 != chain.Sum([]byte("hi")) || r.Method != http.MethodPost || r.Host != "a.site.test" || r.Agent != "default" {
		t.Errorf("the record is %+v", r)
	}
	assertContains(t, details, "https://a.site.test/users/sam?q= ")
	if strings.Contains(details, "private") || strings.Contains(details, "flag") {
		t.Errorf("query values were recorded: %s", details)
	}
	d.waitForRecord(chain.RequestAnswered)
	if answers, _ := d.readSyncedRecords(chain.RequestAnswered); answers[0].Ref != records[0].ID || answers[0].Status != http.StatusOK || answers[0].Size != 1 {
		t.Errorf("the outcome is %+v", answers[0])
	}
}

func TestFullDiskBlocksForwarding(t *testing.T) {
	t.Parallel()
	d := newFixture(t, echoRequest, func(s *fixtureConfig) { s.ledger.ReserveBytes = 1 << 62 })
	d.dialProxy().sendText("GET https://a.site.test/ HTTP/1.1\n\n").expectResponse(503, "ledger")
	d.dialProxy().sendText("POST https://api.resend.com/emails HTTP/1.1\nContent-Length: 2\n\n{}").expectResponse(503, "ledger")
	d.dialProxy().sendText("CONNECT pinned.test:443 HTTP/1.1\n\n").expectResponse(503, "ledger")
	if d.getDialCount() > 0 {
		t.Error("a connection was opened")
	}
}

func TestEventStreamIsNotBuffered(t *testing.T) {
	t.Parallel()
	seen := make(chan struct{})
	d := newFixture(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "Grpc-Status")
		for _, event := range []string{"", "data: 1\n\n", "data: 2\n\n"} {
			fmt.Fprint(w, event)
			_ = http.NewResponseController(w).Flush()
			<-seen
		}
		w.Header().Set("Grpc-Status", "0")
	})
	reply, err := d.newHTTPClient().Get("https://api.anthropic.com/v1/messages")
	requireNoError(t, err)
	defer reply.Body.Close()
	for _, expected := range []string{"", "data: 1\n\n", "data: 2\n\n"} {
		actual := make([]byte, len(expected))
		if _, err := io.ReadFull(reply.Body, actual); err != nil || string(actual) != expected {
			t.Fatalf("got %q, %v", actual, err)
		}
		seen <- struct{}{}
	}
	if _, err := io.ReadAll(reply.Body); err != nil || reply.Trailer.Get("Grpc-Status") != "0" {
		t.Errorf("the reply ended with %v and the trailer %v", err, reply.Trailer)
	}
}

// newRawHandler writes reply with CRLF line endings and closes the connection.
func newRawHandler(reply string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, strings.ReplaceAll(reply, "\n", "\r\n"))
	}
}

func TestResponseFramingIsRelayed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		method, reply, expected string
		isTruncated             bool
	}{
		"ended by closing":  {"GET", "HTTP/1.0 200 OK\n\nhello", "hello", false},
		"after early hints": {"GET", "HTTP/1.1 103 Early Hints\n\nHTTP/1.1 200\nContent-Length: 2\nConnection: close\n\nhi", "hi", false},
		"to HEAD":           {"HEAD", "HTTP/1.1 200 OK\nContent-Length: 99\n\n", "", false},
		"not modified":      {"GET", "HTTP/1.1 304 Not Modified\n\n", "", false},
		"short length":      {"GET", "HTTP/1.1 200 OK\nContent-Length: 9\n\nhi", "hi", true},
		"short chunks":      {"GET", "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nhi\n", "hi", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newFixture(t, newRawHandler(c.reply))
			client := d.newHTTPClient()
			// In the second iteration, the server has closed the pooled connection.
			for range 2 {
				request, _ := http.NewRequest(c.method, "https://a.site.test/", nil)
				reply, err := client.Do(request)
				requireNoError(t, err)
				body, err := io.ReadAll(reply.Body)
				reply.Body.Close()
				if string(body) != c.expected || (err != nil) != c.isTruncated {
					t.Errorf("got %q, %v", body, err)
				}
			}
			if c.isTruncated {
				d.waitForRecord(chain.RequestFailed, "cut short")
			}
		})
	}
}

func TestPostIsNotRetried(t *testing.T) {
	t.Parallel()
	arrived := make(chan string, 10)
	d := newFixture(t, func(_ http.ResponseWriter, r *http.Request) {
		arrived <- r.Method
		if r.Method == http.MethodPost {
			panic(http.ErrAbortHandler)
		}
	})
	l := d.openTunnel("a.site.test")
	l.sendText("GET / HTTP/1.1\nHost: a.site.test\n\n").expectResponse(200)
	l.sendText("POST / HTTP/1.1\nHost: a.site.test\nContent-Length: 0\n\n").expectResponse(502, "no reply")
	if len(arrived) != 2 {
		t.Errorf("%d requests arrived, expected 2", len(arrived))
	}
}

func TestLargeFullDuplexBodyIsRelayed(t *testing.T) {
	t.Parallel()
	d := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		_, _ = io.Copy(w, r.Body)
	})
	body := bytes.Repeat([]byte("0123456789 "), 1<<20)
	reply, err := d.newHTTPClient().Post("https://api.openai.com/v1/files", "text/plain", bytes.NewReader(body))
	requireNoError(t, err)
	defer reply.Body.Close()
	if actual, err := io.ReadAll(reply.Body); err != nil || !bytes.Equal(actual, body) {
		t.Errorf("got %d of %d bytes, %v", len(actual), len(body), err)
	}
}

func TestExpectContinueAndHTTP10AreSupported(t *testing.T) {
	t.Parallel()
	d := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		echoRequest(w, r)
		_ = http.NewResponseController(w).Flush()
	})
	l := d.dialProxy().sendText("POST http://a.site.test/ HTTP/1.1\nExpect: 100-continue\nContent-Length: 2\n\n")
	l.expectResponse(100)
	l.sendText("hi").expectResponse(200, "map[Content-Length:[2]] map[] hi")
	d.dialProxy().sendText("GET http://a.site.test HTTP/1.0\n\n").expectResponse(200, "GET / ")
}

func TestClientDisconnectCancelsRequest(t *testing.T) {
	t.Parallel()
	started, ended := make(chan struct{}), make(chan struct{})
	d := newFixture(t, func(_ http.ResponseWriter, r *http.Request) {
		close(started)
		<-r.Context().Done()
		close(ended)
	})
	l := d.openTunnel("a.site.test").sendText("GET / HTTP/1.1\nHost: a.site.test\n\n")
	<-started
	l.Close()
	<-ended
	d.waitForRecord(chain.RequestFailed, "client closed")
}

func TestConnectionIsReusableAfterSlowResponse(t *testing.T) {
	t.Parallel()
	d := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			time.Sleep(700 * time.Millisecond)
		}
		echoRequest(w, r)
	})
	l := d.openTunnel("a.site.test")
	l.sendText("GET /slow HTTP/1.1\nHost: a.site.test\n\n").expectResponse(200)
	l.sendText("GET /1 HTTP/1.1\nHost: a.site.test\n\nGET /2 HTTP/1.1\nHost: a.site.test\n\n").expectResponse(200, "/1")
	l.expectResponse(200, "/2")
}

func TestShutdownWaitsForActiveRequest(t *testing.T) {
	t.Parallel()
	started, finish, stopped := make(chan struct{}), make(chan struct{}), make(chan struct{})
	d := newFixture(t, func(http.ResponseWriter, *http.Request) {
		close(started)
		<-finish
	})
	waiting, working := d.openTunnel("a.site.test"), d.openTunnel("a.site.test").sendText("GET / HTTP/1.1\nHost: a.site.test\n\n")
	<-started
	go func() {
		d.server.Shutdown(context.Background())
		close(stopped)
	}()
	if _, err := waiting.reader.ReadByte(); err == nil {
		t.Error("an idle connection stayed open")
	}
	close(finish)
	working.expectResponse(200)
	<-stopped
	d.waitForRecord(chain.RequestAnswered)
}
