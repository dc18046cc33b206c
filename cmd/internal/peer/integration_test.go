//go:build integration

package peer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/smtp"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func stopOnCleanup(t *testing.T, s *Server) { t.Cleanup(func() { requireNoError(t, s.Stop()) }) }

func TestPostfixRelaysToMailbox(t *testing.T) {
	mailbox, err := StartPostfixMailbox(t.Context())
	requireNoError(t, err)
	stopOnCleanup(t, mailbox.Server)
	relay, err := StartPostfixRelay(t.Context(), mailbox.Addr, TLSFiles{})
	requireNoError(t, err)
	stopOnCleanup(t, relay)
	const mail = "Subject: hello\n\n.body\n"
	requireNoError(t, smtp.SendMail(relay.Addr, nil, "a@corp.example", []string{"b@client.example"}, []byte(mail)))
	var mails []string
	requireNoError(t, relay.waitUntilReady(t.Context(), func() error {
		if mails, err = mailbox.DrainMessages(); len(mails) == 0 {
			return os.ErrNotExist
		}
		return err
	}))
	if len(mails) != 1 || !strings.HasSuffix(mails[0], "\n"+mail) {
		t.Errorf("got %q", mails)
	}
}

func TestProxiesInterceptTLS(t *testing.T) {
	upstream := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) }))
	defer upstream.Close()
	for name, start := range map[string]func(context.Context, []byte) (Proxy, error){"Squid": StartSquid, "mitmproxy": StartMitmproxy} {
		t.Run(name, func(t *testing.T) {
			proxy, err := start(t.Context(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: upstream.Certificate().Raw}))
			requireNoError(t, err)
			stopOnCleanup(t, proxy.Server)
			ca, err := os.ReadFile(proxy.CAFile)
			requireNoError(t, err)
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(ca)
			client := http.Client{Transport: &http.Transport{
				Proxy: http.ProxyURL(&url.URL{Host: proxy.Addr}), TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
			}}
			response, err := client.Get(upstream.URL)
			requireNoError(t, err)
			defer response.Body.Close()
			if response.StatusCode != http.StatusAccepted {
				t.Errorf("got %s%s", response.Status, proxy.ReadLogTail())
			}
		})
	}
}

func TestPostgresSyncsCommits(t *testing.T) {
	db, err := StartPostgres(t.Context())
	requireNoError(t, err)
	stopOnCleanup(t, db.Server)
	conn, err := pgx.Connect(t.Context(), db.URL)
	requireNoError(t, err)
	defer conn.Close(t.Context())
	var durable bool
	requireNoError(t, conn.QueryRow(t.Context(), "SELECT current_setting('fsync') = 'on' AND current_setting('synchronous_commit') = 'on'").Scan(&durable))
	if !durable {
		t.Error("commits are not synced")
	}
}
