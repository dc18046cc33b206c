package notify_test

import (
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/egress/notify"
	"github.com/outseal/outseal/ledger/chain"
)

func TestDigestBatchesEventsAndEnforcesInterval(t *testing.T) {
	const interval = 300 * time.Millisecond
	f := newNotifyFixture(t)
	f.startConsumer(notify.Digest{Recipient: notify.NewSlackRecipient(f.endpoint), Interval: interval, ConsoleURL: consoleURL}.Start)
	held := chain.Record{Type: chain.MessageHeld, Agent: "support", Rules: []string{"<rule>"}, RFCMessageID: "excluded@example.com"}
	f.appendRecords(held, chain.Record{Type: chain.MessageDenied}, held, chain.Record{Type: chain.AnchorDown})
	first := f.receiveRequest("")
	for _, expected := range []string{"2 new for approval", "2 x held: &lt;rule&gt; (agent support)", "1 x alert: ANCHOR_DOWN", consoleURL} {
		if !strings.Contains(first.payload.Text, expected) || strings.Contains(first.payload.Text, held.RFCMessageID) {
			t.Errorf("digest %q must contain %q and no Message-ID", first.payload.Text, expected)
		}
	}
	f.appendRecords(chain.Record{Type: chain.UpstreamDown})
	second := f.receiveRequest("")
	if text := second.payload.Text; !strings.Contains(text, "1 x alert: UPSTREAM_DOWN") || strings.Count(text, " x ") != 1 {
		t.Errorf("digest %q must contain only the new alert", text)
	}
	if elapsed := second.time.Sub(first.time); elapsed < interval {
		t.Errorf("digests are %s apart, expected at least %s", elapsed, interval)
	}
}
