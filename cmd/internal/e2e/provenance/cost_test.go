package provenance

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// generateRandomText returns non-repeating text, so that deduplication and compression do not skew measurements.
func generateRandomText(random *rand.Rand, size int) string {
	var b strings.Builder
	for b.Len() < size {
		for range 2 + random.IntN(7) {
			b.WriteByte(byte('a' + random.IntN(26)))
		}
		b.WriteByte("       \n,\""[random.IntN(10)])
	}
	return b.String()
}

// measureStorageRatio runs 100 turns, and returns the uncompressed stored bytes divided by the size of the last context.
func measureStorageRatio(t testing.TB, turnSize int) float64 {
	p := testenv.StartServerWithMockModel(t, testenv.DefaultPolicy, testenv.EchoSendToolCall)
	c, random := p.NewConversation(), rand.New(rand.NewPCG(1, 2))
	c.SendUserMessage("Begin.")
	for range 99 {
		c.SendToolResult(generateRandomText(random, turnSize))
	}
	p.Stop()
	last := p.ListRecords("--type", string(chain.ModelCalled))[99].ID
	l, err := ledger.Open(p.DataDirectory, ledger.Options{ReadOnly: true})
	testenv.RequireNoError(t, err)
	defer l.Close()
	var stored int64
	testenv.RequireNoError(t, l.View(func(r *ledger.Reader) error {
		call, err := calls.LoadCall(r, last)
		testenv.RequireNoError(t, err)
		pieces, err := calls.LoadContext(r, &call)
		stored = calls.GetUsedBytes(r)
		if len(pieces) != 4+199 || !strings.Contains(c.LastRequest, string(pieces[100].JSON)) {
			t.Errorf("the last context comes back with %d pieces", len(pieces))
		}
		return err
	}))
	if b, ok := t.(*testing.B); ok {
		b.ReportMetric(float64(measureDiskUsage(t, p.DataDirectory))/float64(len(c.LastRequest)), "disk/context")
	}
	return float64(stored) / float64(len(c.LastRequest))
}

func measureDiskUsage(t testing.TB, dir string) (total int64) {
	testenv.RequireNoError(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if info, _ := entry.Info(); err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
		return err
	}))
	return total
}

func TestConversationIsStoredOnce(t *testing.T) {
	t.Parallel()
	if ratio := measureStorageRatio(t, 1000); ratio > 3 || ratio < 0.9 {
		t.Errorf("100 turns take %.2f times the last context", ratio)
	}
}

func BenchmarkConversationStorage(b *testing.B) {
	for _, size := range []int{200, 2000, 10_000} {
		b.Run(fmt.Sprint(size, "B-turns"), func(b *testing.B) {
			for range b.N {
				b.ReportMetric(measureStorageRatio(b, size), "stored/context")
			}
		})
	}
}

func TestModelStreamIsNotBuffered(t *testing.T) {
	t.Parallel()
	_, events := testenv.BuildModelResponse("/messages", "early", "send_email", testenv.BuildSendArguments(testenv.InternalRecipient, "Notes", "The notes are in the usual folder."))
	seen := make(chan struct{})
	p := testenv.StartProxyFixture(t, testenv.DefaultPolicy, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			fmt.Fprintf(w, "data: %s\n\n", event)
			_ = http.NewResponseController(w).Flush()
			<-seen
		}
		<-r.Context().Done()
	}, testenv.ModelHosts...)
	response, err := p.NewProxyClient().Post(testenv.AnthropicURL, "application/json", strings.NewReader(`{"stream":true}`))
	testenv.RequireNoError(t, err)
	defer response.Body.Close()
	for _, event := range events {
		_, err := io.ReadFull(response.Body, make([]byte, len("data: \n\n")+len(event)))
		testenv.RequireNoError(t, err)
		seen <- struct{}{}
	}
	// The connection is still open.
	testenv.AssertContains(t, p.RunCommand("why", p.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Notes", "The notes are in the usual folder."), testenv.InternalRecipient)).RequireSuccess(), "Cause: matched", "id early")
}

// BenchmarkTimeToFirstByte alternates direct and proxied calls, each with a unique prompt, and reports the difference
// between their medians.
func BenchmarkTimeToFirstByte(b *testing.B) {
	for name, size := range map[string]int{"4KB": 4 << 10, "1MB": 1 << 20} {
		b.Run(name, func(b *testing.B) {
			_, events := testenv.BuildModelResponse("/messages", "id", "finish", "{}")
			p := testenv.StartProxyFixture(b, testenv.DefaultPolicy, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				fmt.Fprintf(w, "data: %s\n\n", strings.Join(events, "\n\ndata: "))
			}, testenv.ModelHosts...)
			roots := x509.NewCertPool()
			authority, err := os.ReadFile(p.Sink.CAFile)
			testenv.RequireNoError(b, err)
			roots.AppendCertsFromPEM(authority)
			direct := &http.Client{Transport: &http.Transport{
				TLSClientConfig: &tls.Config{RootCAs: roots}, DisableCompression: true,
				DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, network, p.Sink.Addr)
				},
			}}
			clients, random := []*http.Client{direct, p.NewProxyClient()}, rand.New(rand.NewPCG(3, 4))
			var waits [2][]time.Duration
			for b.Loop() {
				body := `{"model":"m","stream":true,"messages":[{"role":"user","content":` + testenv.QuoteJSON(generateRandomText(random, size)) + `}]}`
				for i, client := range clients {
					waits[i] = append(waits[i], measureTimeToFirstByte(b, client, body))
				}
				// A real model's latency exceeds the time to record its call.
				p.RunCommand("runs").RequireSuccess()
			}
			for _, quantile := range []int{50, 90} {
				at := func(i int) time.Duration { return slices.Sorted(slices.Values(waits[i]))[len(waits[i])*quantile/100] }
				b.ReportMetric((at(1)-at(0)).Seconds()*1000, fmt.Sprintf("added-ms-p%d", quantile))
			}
		})
	}
}

func measureTimeToFirstByte(b *testing.B, client *http.Client, body string) time.Duration {
	start := time.Now()
	response, err := client.Post(testenv.AnthropicURL, "application/json", strings.NewReader(body))
	testenv.RequireNoError(b, err)
	defer response.Body.Close()
	_, err = io.ReadFull(response.Body, make([]byte, 1))
	wait := time.Since(start)
	testenv.RequireNoError(b, err)
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
		b.Fatal(response.Status, err)
	}
	return wait
}
