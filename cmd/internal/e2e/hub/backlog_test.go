//go:build integration

package hub

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// writeLoopbackCertificate writes httptest's certificate for 127.0.0.1, with the byte order mark that an editor may add.
func writeLoopbackCertificate(t *testing.T) (certFile, keyFile string) {
	tlsServer := httptest.NewTLSServer(nil)
	defer tlsServer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(tlsServer.TLS.Certificates[0].PrivateKey)
	testenv.RequireNoError(t, err)
	return testenv.WriteTempFile(t, "cert.pem", "\uFEFF"+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tlsServer.Certificate().Raw}))),
		testenv.WriteTempFile(t, "key.pem", "\uFEFF"+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestHubReplicatesLargeBacklog(t *testing.T) {
	t.Parallel()
	cert, key := writeLoopbackCertificate(t)
	f := startTestFleet(t, "--tls-cert", cert, "--tls-key", key)
	f.url = strings.Replace(f.url, "http:", "https:", 1)
	s := f.startSidecar("a", testenv.DefaultPolicy, "--hub-ca", cert)
	large := testenv.BuildMail(testenv.ExternalRecipient, "Kept", strings.Repeat("Some words that fill a line of this mail.\r\n", 20_000))
	old, kept := s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Old", "Hello."), testenv.InternalRecipient), s.SendMailExpectingStatus("held", large, testenv.ExternalRecipient)
	s.WaitForState(old, item.Sent)
	s.Stop()
	if found := f.searchMessages(testenv.InternalRecipient); len(found) != 1 {
		t.Fatalf("before retention, the address finds %v", found)
	}

	// The backlog exceeds one batch, and retention erases all but the held message.
	l, err := ledger.Open(s.DataDirectory, ledger.Options{})
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, l.Update(t.Context(), func(tx *ledger.Tx) error {
		for range fleet.MaxBatchRecords + 77 {
			tx.Append(chain.Record{Type: chain.InputRejected})
		}
		return nil
	}))
	services, err := core.NewServices(l, gate.Options{}, nil)
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, services.Retention.ExpireContent(t.Context(), retention.Periods{Mail: time.Nanosecond}))
	testenv.RequireNoError(t, l.Close())
	s.Start()
	f.waitForReplication("a", s)
	if erased, held := f.searchMessages(testenv.InternalRecipient), f.searchMessages(testenv.ExternalRecipient); len(erased) != 0 || len(held) != 1 {
		t.Errorf("after retention, the addresses find %v and %v", erased, held)
	}
	if f.runCommand("show", kept, "--raw").RequireSuccess() != large {
		t.Error("a large payload changed on the way")
	}
	f.checkProof(kept, "a")
	f.runCommand("verify").RequireSuccess()
}
