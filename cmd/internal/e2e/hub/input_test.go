//go:build integration

package hub

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/fleetsim"
	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

func TestHubRejectsInvalidInput(t *testing.T) {
	t.Parallel()
	f, ctx := startTestFleet(t), t.Context()
	s := f.startSidecar("real", testenv.DefaultPolicy)
	held := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Mine", "Hello."), testenv.ExternalRecipient)
	f.waitForState(held, item.Held)
	token, err := fleet.ParseToken(strings.TrimSpace(f.runCommand("enroll", "sim").RequireSuccess()))
	testenv.RequireNoError(t, err)
	sim, err := fleetsim.Join(ctx, f.url, token, http.DefaultTransport)
	testenv.RequireNoError(t, err)
	refused := func(description string, err error, status int) {
		t.Helper()
		if refusal, ok := errors.AsType[*fleet.StatusError](err); !ok || refusal.Status != status {
			t.Errorf("%s: got %v, expected %d", description, err, status)
		}
	}

	good, err := sim.BuildBatch(sim.GenerateMailRecords(30))
	testenv.RequireNoError(t, err)
	const otherLedgerID = 1
	_, err = sim.Client.UploadBatch(ctx, otherLedgerID, good)
	refused("writing as another", err, http.StatusForbidden)
	_, err = sim.Client.PollRequests(ctx, otherLedgerID, fleet.PollRequest{NoWait: true})
	refused("reading as another", err, http.StatusForbidden)
	refused("answering as another", sim.Client.SendResponse(ctx, otherLedgerID, uuid.New(), fleet.Response{}), http.StatusForbidden)
	_, err = sim.Client.Join(ctx, fleet.JoinRequest{Key: s.RunCommand("key").RequireSuccess(), Checkpoint: s.RunCommand("checkpoint").RequireSuccess(), HasDiverged: true})
	refused("joining as another", err, http.StatusForbidden)
	unknown := *sim.Client
	unknown.Token.Secret = "osl_unknown"
	_, err = unknown.UploadBatch(ctx, sim.Version, good)
	refused("an unknown token", err, http.StatusUnauthorized)

	edit := func(i int) func(*fleet.Batch) {
		return func(b *fleet.Batch) {
			b.Lines[i] = bytes.Replace(b.Lines[i], []byte("observed"), []byte("reported"), 1)
		}
	}
	const invalidStatus = http.StatusUnprocessableEntity
	for description, c := range map[string]struct {
		corrupt func(*fleet.Batch)
		status  int
	}{
		"a changed record":      {edit(3), invalidStatus},
		"a changed last record": {edit(len(good.Lines) - 1), invalidStatus},
		"a missing record":      {func(b *fleet.Batch) { b.Lines = slices.Delete(b.Lines, 3, 4) }, invalidStatus},
		"a cut batch":           {func(b *fleet.Batch) { b.Lines = b.Lines[:9] }, invalidStatus},
		"no JSON":               {func(b *fleet.Batch) { b.Lines[0] = []byte("\x00\xff") }, invalidStatus},
		"no records":            {func(b *fleet.Batch) { b.Lines = nil }, invalidStatus},
		"another's checkpoint":  {func(b *fleet.Batch) { b.Checkpoint = s.RunCommand("checkpoint").RequireSuccess() }, invalidStatus},
		"a long record":         {func(b *fleet.Batch) { b.Lines[0] = append(b.Lines[0][:99:99], make([]byte, chain.MaxRecordBytes)...) }, invalidStatus},
		"too many records":      {func(b *fleet.Batch) { b.Lines = slices.Repeat([][]byte{{'1'}}, fleet.MaxBatchRecords+1) }, invalidStatus},
		"a gap":                 {func(b *fleet.Batch) { b.AfterSeq++ }, http.StatusConflict},
		"too many bytes":        {func(b *fleet.Batch) { b.Lines[0] = make([]byte, fleet.MaxBatchBytes) }, http.StatusRequestEntityTooLarge},
	} {
		bad := *good
		bad.Lines = slices.Clone(good.Lines)
		c.corrupt(&bad)
		_, err := sim.Client.UploadBatch(ctx, sim.Version, &bad)
		refused(description, err, c.status)
	}
	f.waitForHubRecords("hub-batch-refused", "HUB_BATCH_REFUSED")
	f.runCommand("verify").AssertFailure(1, "sim/2")
	_, err = sim.Client.PollRequests(ctx, sim.Version, fleet.PollRequest{NoWait: true, RecordCount: 90})
	testenv.RequireNoError(t, err)
	f.waitForLedger("sim", "is behind", func(l hub.Ledger) bool { return l.ReplicationLag == 90 })
	_, err = sim.Client.UploadBatch(ctx, sim.Version, good)
	testenv.RequireNoError(t, err)
	_, err = sim.Client.UploadBatch(ctx, sim.Version, good)
	refused("a repeat", err, http.StatusConflict)

	// Validly signed records can neither change another ledger's message nor cause a database error.
	claim := chain.Record{Type: chain.MessageQueued, Message: uuid.MustParse(held), State: "sent", ReceivedSHA256: chain.Sum(nil), RFCMessageID: "claimed@sim.example"}
	odd := claim
	odd.Message, odd.RFCMessageID, odd.Agent, odd.Rules = uuid.New(), "", strings.Repeat("é\x00", 5000), []string{"a\x00\nb"}
	testenv.RequireNoError(t, sim.UploadRecords(ctx, []chain.Record{claim, odd}))
	f.waitForState(held, item.Held)
	if found := f.searchMessages("claimed@sim.example"); len(found) != 0 {
		t.Errorf("a claim on another's message finds %v", found)
	}
	f.searchMessages()
	testenv.AssertContains(t, f.runCommand("approve", held).RequireSuccess(), "is approved")
	s.SMTPUpstream.WaitForMails(1)
	f.runCommand("verify").RequireSuccess()
}
