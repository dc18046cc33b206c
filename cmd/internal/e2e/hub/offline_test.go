//go:build integration

package hub

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

func TestHubControlsOfflineSidecar(t *testing.T) {
	t.Parallel()
	f := startTestFleet(t)
	s := f.startSidecar("a", testenv.DefaultPolicy)
	waits := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Waits", "Hello."), testenv.ExternalRecipient)
	const strict = testenv.DefaultPolicy + "rules: [{name: two, when: 'true', action: hold, approvals: 2}]"
	f.runCommand("policy", "publish", testenv.WriteTempFile(t, "fleet.yaml", strict)).AssertFailure(1, "of its own")

	// A policy file without keys selects the hub's policy, not the built-in one.
	for i, blank := range []string{"{}", "", "\uFEFF\r\n"} {
		testenv.RequireNoError(t, os.WriteFile(s.PolicyFile, []byte(blank), 0o600))
		testenv.WaitUntil(t, "the file is read again", func() bool { return strings.Count(s.Log.String(), "policy reloaded") > i })
		testenv.AssertContains(t, s.RunCommand("show", s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.InternalRecipient, "Note", t.TempDir()), testenv.InternalRecipient)).RequireSuccess(), "two")
	}

	// A pause issued while the sidecar was offline is applied before its queue is delivered.
	s.Stop()
	s.RunCommand("approve", waits).RequireSuccess()
	f.runCommand("pause")
	s.Start()
	s.WaitForRecords(1, "SENDING_PAUSED")
	if state := s.GetMessage(waits).State; state != item.Held {
		t.Errorf("in a paused fleet, queued mail is %s", state)
	}
	f.runCommand("resume").RequireSuccess()
	s.WaitForState(waits, item.Sent)
}

func TestHubErasesWithOfflineSidecar(t *testing.T) {
	t.Parallel()
	archive := t.TempDir()
	f := startTestFleet(t, "--archive", archive)
	gone, restored := f.startSidecar("gone", testenv.DefaultPolicy, "--archive", archive), f.startSidecar("restored", testenv.DefaultPolicy)
	archived, backedUp := gone.SendMailAndWait("Archived", "Hello."), restored.SendMailAndWait("Backed up", "Hello.")
	backup := filepath.Join(t.TempDir(), "backup")
	restored.RunCommand("backup", "--out", backup).RequireSuccess()
	gone.Stop()
	restored.Stop()
	f.runCommand("erase", "--address", testenv.InternalRecipient).AssertFailure(1, "not every sidecar has answered")

	f.runCommand("retire", "gone").RequireSuccess()
	f.runCommand("show", archived, "--raw").AssertFailure(1, "it was erased")

	restored.DataDirectory = filepath.Join(t.TempDir(), "restored")
	restored.RunCommand("restore", backup).RequireSuccess()
	restored.Start()
	testenv.WaitUntil(t, "the address finds nothing", func() bool { return len(f.searchMessages(testenv.InternalRecipient)) == 0 })
	restored.RunCommand("show", backedUp, "--raw").AssertFailure(1)
}

func TestHubDeliversVoteToOneSidecar(t *testing.T) {
	t.Parallel()
	f := startTestFleet(t)
	first := f.startSidecar("a", testenv.DefaultPolicy)
	id := first.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Once", "Hello."), testenv.ExternalRecipient)
	f.waitForReplication("a", first)

	// The copy appends to the ledger while the first sidecar is idle.
	second := testenv.NewServer(t, testenv.DefaultPolicy, first.Args...)
	testenv.RequireNoError(t, exec.Command("cp", "-a", first.DataDirectory+"/.", second.DataDirectory).Run())
	testenv.RequireNoError(t, os.RemoveAll(filepath.Join(second.DataDirectory, "control")))
	second.Start()
	second.Stop()
	f.runCommand("approve", id).AssertFailure(1, "your decision is queued")
	f.waitForHubRecords("hub-ledger-diverged", "HUB_LEDGER_DIVERGED rollback")
	second.Start()
	second.WaitForState(id, item.Sent)
	if state := first.GetMessage(id).State; state != item.Held {
		t.Errorf("on the other sidecar it is %s too", state)
	}
}
