package notify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/emersion/go-message/mail"

	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/egress/upstream"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

const maxDigestLines = 20

// Digest batches new holds and alerts into one notification for operators.
type Digest struct {
	Recipient Recipient
	// Interval is the minimum time between two notifications.
	Interval time.Duration
	// ConsoleURL is the console's URL, or empty.
	ConsoleURL string
}

// Recipient is a destination for digests.
type Recipient struct {
	identity, label string
	sendDigest      func(ctx context.Context, consumer *Consumer, title, text string) error
}

// Start loads or creates the digest's cursor, and returns the function that delivers from it.
func (d Digest) Start(ctx context.Context, l *ledger.Ledger, recorder *event.Recorder) (run func(context.Context) error, err error) {
	subscription, err := ParseSubscription(approvalRequestedEvent, alertPrefix+"*")
	if err != nil {
		return nil, err
	}
	consumer, err := NewConsumer(ctx, l, recorder, d.Recipient.identity, d.Recipient.label)
	return func(ctx context.Context) error {
		var next time.Time
		return consumer.ConsumeRecords(ctx, func(seq uint64, line []byte) (bool, error) {
			if events, err := subscription.parseEvents(line); len(events) == 0 || err != nil {
				return false, err
			}
			// Batch a burst of events into one notification.
			select {
			case <-time.After(max(time.Until(next), d.Interval/30)):
			case <-ctx.Done():
				return false, ctx.Err()
			}
			last, summary := l.Size(), digestSummary{lineCounts: map[string]int{}}
			if err := l.ScanRecords(ctx, seq, last, func(_ uint64, line []byte) error {
				events, err := subscription.parseEvents(line)
				summary.addEvents(events)
				return err
			}); err != nil {
				return false, err
			}
			send := func() error {
				return d.Recipient.sendDigest(ctx, consumer, summary.formatTitle(), summary.formatText(d.ConsoleURL))
			}
			if err := sendWithRetry(ctx, consumer, !summary.needsRetry, send); err != nil {
				return false, err
			}
			consumer.AdvanceCursor(last)
			next = time.Now().Add(d.Interval)
			return true, nil
		})
	}, err
}

type digestSummary struct {
	holdCount, alertCount int
	lineCounts            map[string]int
	// needsRetry is set by any record other than NOTICE_DOWN.
	needsRetry bool
}

func (s *digestSummary) addEvents(events []ledgerEvent) {
	for _, e := range events {
		s.needsRetry = s.needsRetry || e.record.Type != chain.NoticeDown
		line := "alert: " + string(e.record.Type)
		if e.name == approvalRequestedEvent {
			s.holdCount++
			line = "held: " + cmp.Or(strings.Join(e.record.Rules, ", "), "a request for approval")
		} else {
			s.alertCount++
		}
		if e.record.Agent != "" {
			line += " (agent " + e.record.Agent + ")"
		}
		s.lineCounts[line]++
	}
}

func (s *digestSummary) formatTitle() string {
	var parts []string
	if s.holdCount > 0 {
		parts = append(parts, fmt.Sprint(s.holdCount, " new for approval"))
	}
	if s.alertCount > 0 {
		parts = append(parts, fmt.Sprint(s.alertCount, " to look into"))
	}
	return "Outseal: " + strings.Join(parts, ", ")
}

func (s *digestSummary) formatText(consoleURL string) string {
	var b strings.Builder
	for i, line := range slices.Sorted(maps.Keys(s.lineCounts)) {
		if i == maxDigestLines {
			fmt.Fprintf(&b, "and %d more kinds\n", len(s.lineCounts)-i)
			break
		}
		fmt.Fprintf(&b, "%d x %s\n", s.lineCounts[line], line)
	}
	if consoleURL == "" {
		return b.String() + "\nRun `outseal holds` to review.\n"
	}
	return b.String() + "\nReview: " + consoleURL + "/\n"
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// NewSlackRecipient returns a Recipient for a Slack-compatible incoming webhook.
func NewSlackRecipient(e Endpoint) Recipient {
	return Recipient{fmt.Sprint("slack ", e.url), e.url.Host, func(ctx context.Context, _ *Consumer, title, text string) error {
		body, err := json.Marshal(map[string]string{"text": slackEscaper.Replace("*" + title + "*\n" + text)})
		if err != nil {
			return err
		}
		return e.postJSON(ctx, body, http.Header{})
	}}
}

// NewMailRecipient returns a Recipient for an operator's mailbox. The mail goes directly to relay, so no rule can hold it
// and it produces no event.
func NewMailRecipient(relay *upstream.Relay, from, to mime.Address) Recipient {
	return Recipient{"mail " + to.Key(), "owner mail", func(ctx context.Context, consumer *Consumer, title, text string) error {
		payload, err := composeNotification(consumer.ledger.Now(), from, to, title, text)
		if err != nil {
			return err
		}
		notification := upstream.NewMail(mime.Envelope{From: from, To: []mime.Address{to}}, payload)
		replies, err := relay.Send(ctx, notification, func(wire upstream.WireInfo) error {
			return consumer.events.Record(ctx, chain.Record{Type: chain.NoticeSent, WireSHA256: wire.SHA256}, title)
		})
		if err == nil && replies[0].Code/100 != 2 {
			err = fmt.Errorf("the upstream replied %d %s", replies[0].Code, replies[0].Text)
		}
		return err
	}}
}

func composeNotification(now time.Time, from, to mime.Address, title, text string) ([]byte, error) {
	var header mail.Header
	header.SetAddressList("From", []*mail.Address{{Name: "Outseal", Address: string(from)}})
	header.SetAddressList("To", []*mail.Address{{Address: string(to)}})
	header.SetSubject(title)
	header.SetDate(now)
	header.SetContentType("text/plain", map[string]string{"charset": "utf-8"})
	// These suppress automatic replies: RFC 3834, and the Exchange equivalent.
	header.Set("Auto-Submitted", "auto-generated")
	header.Set("X-Auto-Response-Suppress", "All")
	if err := header.GenerateMessageIDWithHostname(from.Domain()); err != nil {
		return nil, err
	}
	var payload bytes.Buffer
	body, err := mail.CreateSingleInlineWriter(&payload, header)
	if err != nil {
		return nil, err
	}
	_, err = io.WriteString(body, text)
	err = errors.Join(err, body.Close())
	return mime.Canonicalize(payload.Bytes()), err
}
