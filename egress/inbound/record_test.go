package inbound_test

import (
	"testing"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/inbound"
	"github.com/outseal/outseal/ledger/chain"
)

func TestOnlyVerifiedReportAddsParticipants(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	raw := []byte("From: " + gatetest.ExternalAddress + "\r\nMessage-ID: <question@x>\r\n\r\nA question.\r\n")
	ids := map[uuid.UUID]bool{}
	for _, c := range []struct {
		source   inbound.ReportSource
		expected string
	}{{inbound.SourceAgent, "held new-recipient"}, {inbound.SourceOutseal, "queued"}, {inbound.SourceOutseal, "queued"}} {
		id, err := b.Inbound.Record(t.Context(), inbound.Report{Caller: egress.Caller{Agent: b.Agent}, Source: c.source, Raw: raw, IsIncoming: true})
		gatetest.RequireNoError(t, err)
		ids[id] = true
		reply := gatetest.ComposeMessage("", gatetest.ExternalAddress, "An answer.", "In-Reply-To: <question@x>")
		gatetest.RequireNoError(t, b.ApplyDecision(b.SubmitAndExpect(c.expected, reply, gatetest.ExternalAddress), approval.ActionWithdraw, "ann"))
	}
	if recordCount := len(b.ListRecords(chain.MailReceived)); len(ids) != 1 || recordCount != 2 {
		t.Errorf("three reports gave %d ids and %d records, expected 1 and 2", len(ids), recordCount)
	}
}
