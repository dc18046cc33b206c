package faults

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

func TestCorruptLogRecoverySendsNoDuplicates(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy+"disable: [mass-mail]\n")
	id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Refund", "Approved once."), testenv.ExternalRecipient)
	s.RunCommand("approve", id).RequireSuccess()
	s.WaitForState(id, item.Sent)
	for i := range 3 {
		s.WaitForState(s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, fmt.Sprint("Note ", i), fmt.Sprint("Text ", i)), testenv.InternalRecipient), item.Sent)
	}
	s.RunCommand("restore", "--accept-loss").AssertFailure(1, "open in another process")
	s.Kill()
	paths, err := filepath.Glob(filepath.Join(s.DataDirectory, "ledger", "*.log"))
	testenv.RequireNoError(t, err)
	data, err := os.ReadFile(slices.Max(paths))
	testenv.RequireNoError(t, err)
	data[bytes.Index(data, []byte(chain.MessageApproved))] ^= 1
	testenv.RequireNoError(t, os.WriteFile(slices.Max(paths), data, 0o600))

	before := testenv.SnapshotFiles(t, s.DataDirectory)
	s.RunCommand("verify").AssertFailure(1, "acknowledged", "--accept-loss")
	s.RunCommand("checkpoint").AssertFailure(1, "acknowledged")
	testenv.AssertContains(t, requireStartFailure(s), "acknowledged", "--accept-loss")
	delete(before, "ledger/LOCK")
	testenv.AssertFilesUnchanged(t, s.DataDirectory, before)

	s.RunCommand("restore").AssertFailure(2, "--accept-loss")
	testenv.AssertContains(t, s.RunCommand("restore", "--accept-loss").RequireSuccess(), "loss of at least 12 records", "Now unknown")
	s.RunCommand("restore", "--accept-loss").AssertFailure(1, "has lost no records")
	s.Start()
	s.WaitForState(id, item.Unknown)
	s.WaitForState(s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "After", "Recovered."), testenv.InternalRecipient), item.Sent)
	s.RunCommand("verify").RequireSuccess()
	if records := s.ListRecords("--type", string(chain.LedgerRecovered)); len(records) != 1 || records[0].Count != 12 || len(s.SMTPUpstream.ListMails()) != 5 {
		t.Errorf("%d mails arrived, expected 5; the recovery records are %+v", len(s.SMTPUpstream.ListMails()), records)
	}
}
