package demo

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/outseal/outseal/cmd/internal/app"
	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/cmd/internal/mockserver"
	"github.com/outseal/outseal/ledger/chain"
)

const providerHost = "api.resend.com"

// startMockProvider starts a mock and resolves providerHost and modelHost to it.
func (d *demo) startMockProvider(dir string) (*mockserver.HTTPServer, error) {
	d.providerRequests = make(chan []byte, 64)
	sink, err := mockserver.StartHTTP(dir, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // The mock server has buffered the body in memory.
		w.Header().Set("Content-Type", "application/json")
		if serveMockModelOrInbox(w, r, body) {
			return
		}
		select {
		case d.providerRequests <- body:
		default:
		}
		fmt.Fprint(w, `{"id":"from-the-stand-in"}`)
	})
	if err == nil {
		d.config.Resolve, d.config.UpstreamCA = []string{sink.FormatResolveEntry(providerHost), sink.FormatResolveEntry(modelHost)}, config.Path(sink.CAFile)
	}
	return sink, err
}

// roundTrip sends a request through the proxy.
func (d *demo) roundTrip(request *http.Request) (*http.Response, error) {
	ca, err := app.LoadCA(d.config)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM())
	transport := &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: d.server.Addr("http")}),
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true,
	}
	return transport.RoundTrip(request)
}

// callProvider simulates the agent's SDK. It fails unless Outseal-Status equals expected.
func (d *demo) callProvider(ctx context.Context, body []byte, expected string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+providerHost+"/emails", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer demo")
	reply, err := d.roundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	status := reply.Header.Get("Outseal-Status")
	d.printStepf("outseal", "%s in the provider's shape, Outseal-Status: %s", reply.Status, status)
	if status != expected {
		return fmt.Errorf("expected the status %q", expected)
	}
	return nil
}

func (d *demo) runAPIMailScenario(ctx context.Context) error {
	const to, text = "lee@prospect.example", "I can give you 30% off if you sign this week."
	d.printHeading("Mail through a provider's HTTPS API meets the same gate.")
	d.printStepf("agent", "POST %s/emails to %s: %q", providerHost, to, text)
	body := fmt.Appendf(nil, `{"from":%q,"to":%q,"subject":"Your quote","text":%q}`, senderAddress, to, text)
	if err := d.callProvider(ctx, body, "held"); err != nil {
		return err
	}
	if err := d.approveLatestHold(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	select {
	case actual := <-d.providerRequests:
		if !bytes.Equal(actual, body) {
			return errors.New("the body that the provider received differs from the submitted body")
		}
		d.printStepf("provider", "received the same %d bytes, sha256 %.16s…", len(actual), chain.Sum(actual))
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for the provider: %w", ctx.Err())
	}
}
