package control

import (
	"errors"
	"strings"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

func TestSocketPreservesResultsAndErrorKinds(t *testing.T) {
	ctx, client := t.Context(), Client{Dir: t.TempDir()}
	services := gatetest.OpenServices(t, client.Dir, ledger.Options{}, "internal_domains: [corp.example]")
	server, err := Serve(&admin.LocalService{Backend: admin.NewBackend(services)})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	receipt, err := services.Gate.SubmitMail(ctx, gate.Submission{
		Caller: egress.Caller{Agent: "bot"}, Envelope: mime.Envelope{From: "bot@corp.example", To: []mime.Address{"sam@stranger.example"}},
		Body: strings.NewReader("From: bot@corp.example\r\nTo: sam@stranger.example\r\n\r\nHello\r\n"),
	})
	if err != nil {
		t.Fatal(err)
	}
	requireKind := func(actual, expected error) {
		t.Helper()
		if !errors.Is(actual, expected) || errors.Is(actual, admin.ErrExpired) {
			t.Fatalf("error %v, expected the kind %v", actual, expected)
		}
	}

	_, err = admin.GetMessage.Call(ctx, client, "ffff")
	requireKind(err, egress.ErrNotFound)
	_, err = admin.RevokeTrust.Call(ctx, client, admin.RevokeTrustRequest{ID: receipt.ID})
	requireKind(err, egress.ErrInvalid)
	_, err = admin.ListQueue.Call(ctx, client, admin.QueueQuery{})
	requireKind(err, errors.ErrUnsupported)

	detail, err := admin.GetMessage.Call(ctx, client, receipt.ID.String())
	requireKind(err, nil)
	decision := approval.Decision{ID: detail.ID, Action: approval.ActionApprove, Reviewer: egress.Reviewer{Name: "ana"}, Binding: detail.PayloadSHA256}
	_, err = admin.Decide.Call(ctx, client, decision)
	requireKind(err, egress.ErrStale)
	requireKind(err, approval.ErrRefused)
	decision.Binding = detail.Binding
	_, err = admin.Decide.Call(ctx, client, decision)
	requireKind(err, nil)
	_, err = admin.Decide.Call(ctx, client, decision)
	requireKind(err, approval.ErrDuplicateDecision)

	lineCount := 0
	last, err := admin.ScanRecords.Stream(ctx, client, admin.RecordQuery{}, func(page [][]byte) error {
		lineCount += len(page)
		return nil
	})
	if size := services.Ledger.Size(); err != nil || last != size || uint64(lineCount) != size {
		t.Errorf("streamed %d lines up to %d with the error %v, expected %d", lineCount, last, err, size)
	}
}
