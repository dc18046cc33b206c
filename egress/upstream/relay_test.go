package upstream

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/emersion/go-smtp"
)

// recordingSession is a go-smtp session that sends each accepted message to the channel.
type recordingSession chan string

func (recordingSession) Mail(string, *smtp.MailOptions) error { return nil }
func (recordingSession) Rcpt(string, *smtp.RcptOptions) error { return nil }
func (recordingSession) Reset()                               {}
func (recordingSession) Logout() error                        { return nil }

func (s recordingSession) Data(r io.Reader) error {
	data, err := io.ReadAll(r)
	if err == nil {
		s <- string(data)
	}
	return err
}

func startRecordingServer(t testing.TB, l net.Listener) <-chan string {
	inbox := make(recordingSession, 1)
	server := smtp.NewServer(smtp.BackendFunc(func(*smtp.Conn) (smtp.Session, error) { return inbox, nil }))
	server.MaxLineLength = 0
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return inbox
}

func TestSendPreservesCanonicalBytes(t *testing.T) {
	l := listenOnLoopback(t)
	inbox := startRecordingServer(t, l)
	relay := newTestRelay(t, l.Addr().String(), Config{})
	fragments := []string{"\r\n", "\r\n", ".", ".", "\r\n.\r\n", "text", "\x00", "\xff", " ", strings.Repeat("x", 9000)}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 300 {
		var payload string
		for range random.IntN(60) {
			payload += fragments[random.IntN(len(fragments))]
		}
		payload += "\r\n"
		m, expected := newTestMail(payload), payload
		if i%2 == 0 {
			m.GeneratedMessageID, expected = "id@outseal.test", "Message-ID: <id@outseal.test>\r\n"+payload
		}
		if i%15 < 2 {
			m.OpenPayload = func() (io.ReadCloser, error) {
				return io.NopCloser(iotest.DataErrReader(iotest.OneByteReader(strings.NewReader(payload)))), nil
			}
		}
		var wire WireInfo
		_, err := relay.Send(t.Context(), m, func(w WireInfo) error { wire = w; return nil })
		requireNoError(t, err)
		if actual := <-inbox; actual != expected || wire.SHA256 != sha256.Sum256([]byte(actual)) || wire.AddedHeaders+payload != actual {
			t.Fatalf("case %d: sent %.200q, got %.200q", i, expected, actual)
		}
	}
}

func TestMaildirDeliversOnlyAfterCommit(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out box")
	relay, err := NewRelay(Config{URL: "maildir:" + dir})
	requireNoError(t, err)
	requireNoError(t, relay.CheckConnection(t.Context()))
	listFiles := func(subdirectory string) []string {
		names, err := filepath.Glob(filepath.Join(dir, subdirectory, "*"))
		requireNoError(t, err)
		return names
	}

	altered := newTestMail(sampleMessage)
	altered.OpenPayload = newPayloadOpener(sampleMessage + "more\r\n")
	if _, err := relay.Send(t.Context(), altered, allowCommit); !errors.As(err, new(*MismatchError)) {
		t.Errorf("altered mail gave %v", err)
	}
	errLedger := errors.New("ledger")
	if _, err := relay.Send(t.Context(), newTestMail(sampleMessage), func(WireInfo) error { return errLedger }); !errors.Is(err, errLedger) {
		t.Errorf("a failed commit gave %v", err)
	}
	if remaining := listFiles("*"); len(remaining) > 0 {
		t.Fatalf("left %v", remaining)
	}

	requireNoError(t, os.RemoveAll(dir))
	replies, err := relay.Send(t.Context(), newTestMail(sampleMessage, "a@a.test", "b@b.test"), func(WireInfo) error {
		if len(listFiles("new")) > 0 {
			t.Error("delivered before the commit")
		}
		return nil
	})
	requireNoError(t, err)
	stored, err := os.ReadFile(listFiles("new")[0])
	requireNoError(t, err)
	if string(stored) != sampleMessage || len(listFiles("*")) != 1 || fmt.Sprint(extractReplyCodes(replies)) != "[250 250]" {
		t.Errorf("got %v and %q", replies, stored)
	}
}

func FuzzReadResponse(f *testing.F) {
	f.Add("250-a\r\n250 b\r\n")
	f.Add("550\n")
	f.Fuzz(func(t *testing.T, input string) {
		r, err := readResponse(bufio.NewReader(strings.NewReader(input)))
		if err != nil {
			return
		}
		_ = r.isAccountError()
		reply := r.toMaskedReply([]string{"", "hunter2"})
		if !strings.HasPrefix(input, fmt.Sprint(reply.Code)) || strings.ContainsAny(reply.Text, "\r\n\x1b") || strings.Contains(reply.Text, "hunter2") {
			t.Errorf("%q gave %+v", input, reply)
		}
	})
}

// BenchmarkSend includes the work of the go-smtp server that receives.
func BenchmarkSend(b *testing.B) {
	for _, size := range []int{4 << 10, 5 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			l := listenOnLoopback(b)
			inbox := startRecordingServer(b, l)
			relay := newTestRelay(b, l.Addr().String(), Config{})
			m := newTestMail(strings.Repeat(strings.Repeat("x", 61)+".\r\n", size/64))
			b.SetBytes(m.Size)
			for b.Loop() {
				_, err := relay.Send(b.Context(), m, allowCommit)
				requireNoError(b, err)
				<-inbox
			}
		})
	}
}
