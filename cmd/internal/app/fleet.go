package app

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/fleet/uplink"
)

// hubTimeout bounds the wait for the hub at startup and shutdown.
const hubTimeout = 3 * time.Second

// openUplink runs early so that it stops late, and replicates the last messages and SERVER_STOPPED.
func (s *sidecar) openUplink(context.Context) error {
	if s.config.Hub == "" {
		return nil
	}
	options, err := s.buildUplinkOptions()
	if err != nil {
		return err
	}
	if s.uplink, err = uplink.New(s.services, options); err != nil {
		return err
	}
	s.app.addStopFunc(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hubTimeout)
		defer cancel()
		if err := s.uplink.Flush(ctx); err != nil {
			s.logger.Warn("the hub gets the last records at the next start", "error", err)
		}
		return nil
	})
	return nil
}

// startFleet applies the fleet's pauses and policy before queued mail is sent or a listener is served.
func (s *sidecar) startFleet(context.Context) error {
	if s.uplink == nil {
		return nil
	}
	s.app.runInBackground(s.uplink.ReplicateRecords)
	commandsApplied := make(chan struct{})
	var applyOnce sync.Once
	s.app.runInBackground(func(ctx context.Context) {
		applyOnce.Do(func() {
			defer close(commandsApplied)
			_ = s.uplink.ApplyPendingCommands(ctx, hubTimeout) // RunCommandLoop reports a failure.
		})
		s.uplink.RunCommandLoop(ctx)
	})
	<-commandsApplied
	return nil
}

// applyPolicy applies the local policy. In a fleet, a source without keys selects the hub's policy.
func (s *sidecar) applyPolicy(ctx context.Context, path string, source []byte) error {
	if s.uplink == nil {
		return s.services.Gate.ApplyPolicy(ctx, path, source)
	}
	return s.uplink.ApplyLocalPolicy(ctx, path, source)
}

func (s *sidecar) buildUplinkOptions() (o uplink.Options, err error) {
	c := s.config
	text, err := c.HubTokenFile.ReadSecret()
	if err == nil {
		o.Token, err = fleet.ParseToken(text)
	}
	if err != nil {
		return o, c.WrapSettingError("hub_token_file", err)
	}
	var roots *x509.CertPool
	if c.HubCA != "" {
		roots = x509.NewCertPool()
		if err := addRootCertificates(roots, string(c.HubCA)); err != nil {
			return o, c.WrapSettingError("hub_ca", err)
		}
	}
	// No proxy is used, because the proxy environment variables may point at Outseal itself.
	o.Transport = &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, IdleConnTimeout: time.Minute, ExpectContinueTimeout: time.Second,
	}
	o.Host, _ = os.Hostname() // The host name is only informational.
	o.URL, o.Logger = c.Hub, s.logger
	return o, nil
}
