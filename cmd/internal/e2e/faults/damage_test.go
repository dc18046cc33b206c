package faults

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/note"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

// requireStartFailure asserts that serve exits with code 1, and returns its standard error.
func requireStartFailure(s *testenv.Server) string {
	s.T.Helper()
	var stderr strings.Builder
	process := testenv.NewOutsealProcess(s.BuildServeArgs()...)
	process.Stderr = &stderr
	testenv.RequireNoError(s.T, process.Start())
	defer time.AfterFunc(30*time.Second, func() { _ = process.Process.Kill() }).Stop()
	if err := process.Wait(); process.ProcessState.ExitCode() != 1 {
		s.T.Errorf("%v:\n%.3000s", err, &stderr)
	}
	return stderr.String()
}

func listLedgerFiles(t *testing.T, dir string) []string {
	names, err := fs.Glob(os.DirFS(dir), "ledger/*")
	testenv.RequireNoError(t, err)
	return names
}

func TestCorruptFilesAreDetectedAndBackupRestores(t *testing.T) {
	t.Parallel()
	original := newLoadGenerator(t)
	original.Start()
	testenv.RequireNoError(t, original.sendRequests(20))
	original.drainAndVerify()
	original.Stop()
	// A restart flushes the write-ahead log to a table.
	original.Start()
	held := original.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Large", testenv.GenerateFiller(300<<10)), testenv.ExternalRecipient)
	backup := filepath.Join(t.TempDir(), "backup.tar")
	original.RunCommand("backup", "--out", backup).RequireSuccess()
	testenv.RequireNoError(t, original.sendRequests(10))
	original.drainAndVerify()
	original.Stop()
	sent := original.countDelivered()

	flipBits := func(data []byte) []byte {
		for i := len(data) / 8; i < len(data); i += 1 + min(len(data)/8, 1000) {
			data[i] ^= 1
		}
		return data
	}
	cut := func(data []byte) []byte { return data[:min(len(data)/2, 2000)] }
	for _, files := range []string{"ledger/*.log", "ledger/*.sst", "ledger/MANIFEST-*", "keys/ledger*", "checkpoint", "content/*" + held + "*"} {
		for name, damage := range map[string]func([]byte) []byte{"garbled": flipBits, "cut": cut, "deleted": nil} {
			if files == "checkpoint" && damage == nil {
				continue // The checkpoint file is only a copy, and is rewritten.
			}
			t.Run(strings.ReplaceAll(files, held, "")+" "+name, func(t *testing.T) {
				s := testenv.NewServer(t, testenv.LoadTestPolicy)
				testenv.RequireNoError(t, os.CopyFS(s.DataDirectory, os.DirFS(original.DataDirectory)))
				paths, err := filepath.Glob(filepath.Join(s.DataDirectory, files))
				testenv.RequireNoError(t, err)
				if len(paths) == 0 {
					t.Fatal("there is no such file")
				}
				for _, path := range paths {
					data, err := os.ReadFile(path)
					testenv.RequireNoError(t, err)
					if damage == nil {
						testenv.RequireNoError(t, os.Remove(path))
					} else {
						testenv.RequireNoError(t, os.WriteFile(path, damage(data), 0o600))
					}
				}
				s.RunCommand("verify").AssertFailure(1)
				if !strings.HasPrefix(files, "content") {
					before := listLedgerFiles(t, s.DataDirectory)
					requireStartFailure(s)
					if !slices.Equal(listLedgerFiles(t, s.DataDirectory), before) {
						t.Errorf("the refused start changed the files from %v to %v", before, listLedgerFiles(t, s.DataDirectory))
					}
					return
				}
				s.Start()
				s.RunCommand("approve", held).RequireSuccess()
				s.WaitForState(held, item.Failed)
				s.WaitForState(s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Next", "Other mail goes on."), testenv.InternalRecipient), item.Sent)
				s.SMTPUpstream.WaitForMails(1)
			})
		}
	}

	original.DataDirectory = t.TempDir()
	original.RunCommand("restore", backup).RequireSuccess()
	original.Start()
	original.WaitForState(original.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "After", "Restored."), testenv.InternalRecipient), item.Sent)
	original.RunCommand("verify").RequireSuccess()
	if original.countDelivered() != sent+1 {
		t.Errorf("%d messages were sent after the restore, expected 1", original.countDelivered()-sent)
	}
}

func TestUnresponsiveWebhookAndWitnessDoNotBlockMail(t *testing.T) {
	t.Parallel()
	var waiting, receivedEvents atomic.Int64
	release := make(chan struct{})
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A truncated body contains no event.
		// The witness initially aborts requests, so that startup does not block on it.
		if r.URL.Path != "/hook" && waiting.Load() == 0 {
			panic(http.ErrAbortHandler)
		}
		waiting.Add(1)
		select {
		case <-release:
			receivedEvents.Add(int64(strings.Count(string(body), `"type":"message.sent"`)))
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(endpoint.Close)
	_, key, err := note.GenerateKey(strings.NewReader(testenv.GenerateFiller(100)), "witness.example")
	testenv.RequireNoError(t, err)
	l := newLoadGenerator(t, "--witness", endpoint.URL+" "+key, "--anchor-interval", "20ms", "--config", testenv.WriteTempFile(t, "outseal.yaml", fmt.Sprintf(
		"webhooks: [{url: '%s/hook', secret_file: %s, events: [message.sent]}]", endpoint.URL, testenv.WriteTempFile(t, "secret", "bm8gd29ydGg="))))
	l.Start()
	testenv.RequireNoError(t, l.sendRequests(1+6))
	testenv.WaitUntil(t, "both wait for an answer", func() bool { return waiting.Load() >= 2 })
	testenv.RequireNoError(t, l.sendRequests(20))
	sent := l.drainAndVerify()[item.Sent]
	if receivedEvents.Load() != 0 || len(l.ListRecords("--type", "ANCHOR_DOWN")) != 1 {
		t.Errorf("%d events were heard, and the witness's outage is not recorded once", receivedEvents.Load())
	}
	close(release)
	testenv.WaitUntil(t, "the webhook has heard of every message", func() bool { return receivedEvents.Load() >= int64(sent) })
}
