package intercept_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// BenchmarkProxy also measures the client and the server, since they run in the same process.
func BenchmarkProxy(b *testing.B) {
	const sentence = `{"role":"user","content":"Summarize the notes from Tuesday's planning meeting, please."},`
	plain := func(size int) func(int64) string {
		body := strings.Repeat(sentence, size/len(sentence))
		request := fmt.Sprintf("POST /v1/items HTTP/1.1\r\nHost: a.site.test\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		return func(int64) string { return request }
	}
	mail := func(n int64) string {
		body := fmt.Sprintf(`{"from":"a@corp.example","to":"b@corp.example","subject":"Notes %d","text":%q}`, n, strings.Repeat("The notes from Tuesday are below. ", 60))
		return fmt.Sprintf("POST /emails HTTP/1.1\r\nHost: api.resend.com\r\nAuthorization: Bearer x\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	}
	for _, c := range []struct {
		name, host  string
		connections int
		request     func(int64) string
	}{
		{"2KB/1", "a.site.test", 1, plain(2 << 10)}, {"2KB/32", "a.site.test", 32, plain(2 << 10)},
		{"5MB/4", "a.site.test", 4, plain(5 << 20)}, {"mail/32", "api.resend.com", 32, mail},
	} {
		b.Run(c.name, func(b *testing.B) {
			var arrived, begun atomic.Int64
			d := newFixture(b, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				arrived.Add(1)
				_, _ = io.WriteString(w, `{"id":"1"}`)
			})
			requireNoError(b, d.services.Gate.ApplyPolicy(b.Context(), "policy", []byte(fixturePolicy+"internal_domains: [corp.example]\ndisable: [mass-mail]")))
			connections := make([]*rawClient, c.connections)
			for i := range connections {
				connections[i] = d.openTunnel(c.host)
			}
			b.ReportAllocs()
			b.ResetTimer()
			var clients sync.WaitGroup
			for _, l := range connections {
				clients.Go(func() {
					for n := begun.Add(1); n <= int64(b.N); n = begun.Add(1) {
						_, _ = io.WriteString(l, c.request(n))
						l.expectResponse(200)
					}
				})
			}
			clients.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "requests/s")
			if arrived.Load() != int64(b.N) {
				b.Errorf("%d of %d requests arrived", arrived.Load(), b.N)
			}
		})
	}
}
