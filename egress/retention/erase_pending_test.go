package retention_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/inbound"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

func TestErasureResumesAfterClientDisconnects(t *testing.T) {
	const mailCount = egress.MaintenanceBatchSize + 50
	b := gatetest.NewFixture(t, "")
	batch := make([]inbound.Report, mailCount)
	for index := range batch {
		batch[index] = inbound.Report{Caller: egress.Caller{Agent: b.Agent}, Raw: fmt.Appendf(nil, "From: %s\r\n\r\nMail %d\r\n", gatetest.ExternalAddress, index)}
	}
	_, err := b.Inbound.ApplyBatch(batch)
	gatetest.RequireNoError(t, err)
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	err = b.Retention.EraseContent(ctx, retention.ErasureRequest{Address: gatetest.ExternalAddress, Reviewer: egress.Reviewer{Name: "ann"}}, func(retention.ErasureResult) error {
		disconnect()
		return ctx.Err()
	})
	if erasedCount := len(b.ListRecords(chain.ContentErased)); !errors.Is(err, context.Canceled) || erasedCount != egress.MaintenanceBatchSize {
		t.Fatalf("the interrupted call erased %d mails and returned %v", erasedCount, err)
	}

	gatetest.RequireNoError(t, b.Retention.ResumeErasures(t.Context()))
	if records := b.ListRecords(chain.ContentErased); len(records) != mailCount || records[mailCount-1].DecidedBy != "ann" {
		t.Errorf("%d mails were erased, expected %d by ann", len(records), mailCount)
	}
	gatetest.RequireNoError(t, b.Ledger.View(func(r *ledger.Reader) error {
		for _, pending := range ledger.NewTable[map[string]any]("pending-erasure").Scan(r, nil, ledger.Ascending) {
			t.Errorf("the request is still stored: %v", pending)
		}
		return nil
	}))
}

func TestErasureIsRecordedBeforeItTakesEffect(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	_, err := b.Inbound.ApplyBatch([]inbound.Report{{Caller: egress.Caller{Agent: b.Agent}, Raw: fmt.Appendf(nil, "From: %s\r\n\r\nMail\r\n", gatetest.ExternalAddress)}})
	gatetest.RequireNoError(t, err)
	for _, dryRun := range []bool{true, false} {
		request := retention.ErasureRequest{Address: gatetest.ExternalAddress, Reviewer: egress.Reviewer{Name: "ann"}, DryRun: dryRun}
		gatetest.RequireNoError(t, b.Retention.EraseContent(t.Context(), request, func(retention.ErasureResult) error { return nil }))
	}
	started, erased := b.ListRecords(chain.ErasureStarted), b.ListRecords(chain.ContentErased)
	if len(started) != 1 || len(erased) != 1 || started[0].Seq > erased[0].Seq || started[0].DecidedBy != "ann" {
		t.Fatalf("start records %+v, erasure records %+v; expected one of each, in that order, by ann", started, erased)
	}
	if encoded, err := json.Marshal(started[0]); err != nil || bytes.Contains(encoded, []byte(gatetest.ExternalAddress)) {
		t.Errorf("record %s contains the address, or error %v", encoded, err)
	}
}
