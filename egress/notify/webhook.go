package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"uuid"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

const postTimeout = 20 * time.Second

// Endpoint is a URL that accepts JSON. Its path may be a secret, as Slack's is.
type Endpoint struct {
	url    *url.URL
	client *http.Client
}

// NewEndpoint validates address. Errors do not include it.
func NewEndpoint(address string, transport http.RoundTripper) (Endpoint, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return Endpoint{}, errors.New("the endpoint is not an http:// or https:// URL")
	}
	return Endpoint{u, &http.Client{
		Transport: transport, Timeout: postTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

func (e Endpoint) postJSON(ctx context.Context, body []byte, header http.Header) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = header
	request.Header.Set("Content-Type", "application/json")
	response, err := e.client.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // Drain the body so that the connection is reused.
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the endpoint returned status %d", response.StatusCode)
	}
	return nil
}

// Webhook posts one signed request for each event, as Standard Webhooks specifies.
type Webhook struct {
	Endpoint Endpoint
	Events   Subscription
	Signer   *webhooks.Webhook
	// ConsoleURL is the console's URL, or empty.
	ConsoleURL string
}

type webhookBody struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	// Data is the record.
	Data json.RawMessage `json:"data"`
	URL  string          `json:"url,omitempty"`
}

// Start loads or creates the webhook's cursor, and returns the function that delivers from it.
func (w Webhook) Start(ctx context.Context, l *ledger.Ledger, recorder *event.Recorder) (run func(context.Context) error, err error) {
	consumer, err := NewConsumer(ctx, l, recorder, fmt.Sprint("webhook ", w.Endpoint.url), w.Endpoint.url.Host)
	return func(ctx context.Context) error {
		return consumer.ConsumeRecords(ctx, func(_ uint64, line []byte) (bool, error) {
			events, err := w.Events.parseEvents(line)
			for _, e := range events {
				if err == nil {
					err = sendWithRetry(ctx, consumer, e.record.Type == chain.NoticeDown, func() error { return w.sendEvent(ctx, e, line) })
				}
			}
			return len(events) > 0, err
		})
	}, err
}

func (w Webhook) sendEvent(ctx context.Context, e ledgerEvent, line []byte) error {
	payload := webhookBody{Type: e.name, Timestamp: e.record.Time, Data: line}
	if w.ConsoleURL != "" && e.record.Message != uuid.Nil() {
		payload.URL = w.ConsoleURL + "/messages/" + e.record.Message.String()
	}
	body, err := json.Marshal(payload)
	if err != nil {
		return err
	}
	// The specification forbids dots in the id, since they delimit the signed fields.
	id, now := e.record.ID.String()+"_"+strings.ReplaceAll(e.name, ".", "_"), time.Now()
	signature, err := w.Signer.Sign(id, now, body)
	if err != nil {
		return err
	}
	header := http.Header{}
	header.Set(webhooks.HeaderWebhookID, id)
	header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(webhooks.HeaderWebhookSignature, signature)
	return w.Endpoint.postJSON(ctx, body, header)
}
