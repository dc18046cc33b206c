package audit_test

import (
	"fmt"
	"strings"
	"testing"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/audit"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ignoreProgress(audit.Progress) error { return nil }

func openGate(t testing.TB, dir string, opts ledger.Options) *core.Services {
	t.Helper()
	return gatetest.OpenServices(t, dir, opts, "internal_domains: [corp.example]\ndisable: [mass-mail]\n")
}

// submitMessage submits a message to g, and delivers it if it is queued.
func submitMessage(t testing.TB, g *core.Services, to, body string) uuid.UUID {
	t.Helper()
	text := fmt.Sprintf("From: agent@corp.example\r\nTo: %s\r\nMessage-ID: <%s@corp.example>\r\n\r\n%s\r\n", to, ledger.NewID(), body)
	receipt, err := g.Gate.SubmitMail(t.Context(), gate.Submission{
		Caller: egress.Caller{Agent: "default"}, Body: strings.NewReader(text),
		Envelope: mime.Envelope{From: "agent@corp.example", To: []mime.Address{mime.Address(to)}},
	})
	requireNoError(t, err)
	if receipt.State == item.Queued {
		d, err := g.Queue.BeginDelivery(receipt.ID)
		requireNoError(t, err)
		requireNoError(t, d.Commit(t.Context(), d.Item.PayloadSHA256, ""))
		requireNoError(t, d.RecordResults(egress.UpstreamReply, d.CopyReplyPerRecipient(queue.Reply{Result: item.ResultDelivered, Code: 250})))
	}
	return receipt.ID
}

func findMessages(t testing.TB, l *ledger.Ledger, q audit.Query) (all []audit.SearchResult) {
	t.Helper()
	requireNoError(t, audit.FindMessages(t.Context(), l, q, func(found audit.SearchResult) error {
		all = append(all, found)
		return nil
	}))
	return all
}
