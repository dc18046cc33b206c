package app

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/egress/notify"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

// notifier is a webhook or a digest.
type notifier interface {
	Start(context.Context, *ledger.Ledger, *event.Recorder) (run func(context.Context) error, err error)
}

func (s *sidecar) startNotify(ctx context.Context) error {
	roots, err := loadUpstreamRoots(s.config)
	if err != nil {
		return err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	notifiers, err := s.buildWebhooks(transport)
	if err != nil {
		return err
	}
	recipients, err := s.buildNotificationRecipients(transport)
	if err != nil {
		return err
	}
	for _, to := range recipients {
		notifiers = append(notifiers, notify.Digest{Recipient: to, Interval: s.config.NotifyInterval, ConsoleURL: s.getConsoleURL()})
	}
	for _, n := range notifiers {
		run, err := n.Start(ctx, s.services.Ledger, s.services.Events)
		if err != nil {
			return err
		}
		s.app.runInBackground(func(ctx context.Context) {
			if err := run(ctx); err != nil {
				s.logger.Error("notifications have stopped until the next start", "error", err)
			}
		})
	}
	return nil
}

func (s *sidecar) buildWebhooks(transport http.RoundTripper) (hooks []notifier, err error) {
	for i, entry := range s.config.Webhooks {
		key, hook := fmt.Sprintf("webhooks[%d].", i), notify.Webhook{ConsoleURL: s.getConsoleURL()}
		if hook.Endpoint, err = notify.NewEndpoint(strings.TrimSpace(entry.URL), transport); err != nil {
			return nil, s.config.WrapSettingError(key+"url", err)
		}
		if len(entry.Events) == 0 {
			entry.Events = []string{"approval.*", "alert.*"}
		}
		if hook.Events, err = notify.ParseSubscription(entry.Events...); err != nil {
			return nil, s.config.WrapSettingError(key+"events", err)
		}
		secret, err := entry.SecretFile.ReadSecret()
		if err != nil {
			return nil, s.config.WrapSettingError(key+"secret_file", err)
		}
		if hook.Signer, err = webhooks.NewWebhook(secret); err != nil {
			return nil, s.config.WrapSettingError(key+"secret_file", errors.New("the secret must be base64, with or without whsec_ in front"))
		}
		hooks = append(hooks, hook)
	}
	return hooks, nil
}

func (s *sidecar) buildNotificationRecipients(transport http.RoundTripper) (recipients []notify.Recipient, err error) {
	c := s.config
	if c.NotifySlackFile != "" {
		address, err := c.NotifySlackFile.ReadSecret()
		if err != nil {
			return nil, c.WrapSettingError("notify_slack_file", err)
		}
		endpoint, err := notify.NewEndpoint(address, transport)
		if err != nil {
			return nil, c.WrapSettingError("notify_slack_file", err)
		}
		recipients = append(recipients, notify.NewSlackRecipient(endpoint))
	}
	if c.NotifyEmail == "" {
		return recipients, nil
	}
	to, err := mime.ParseAddress(c.NotifyEmail)
	if err != nil {
		return nil, c.WrapSettingError("notify_email", err)
	}
	from, err := mime.ParseAddress(strings.TrimSpace(cmp.Or(c.NotifyFrom, c.UpstreamUser)))
	if err != nil && c.NotifyFrom != "" {
		return nil, c.WrapSettingError("notify_from", err)
	}
	return append(recipients, notify.NewMailRecipient(s.accounts[0].Relay, cmp.Or(from, to), to)), nil
}
