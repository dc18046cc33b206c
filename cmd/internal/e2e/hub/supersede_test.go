//go:build integration

package hub

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/mockserver"
	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

func (f *testFleet) stopSidecar(s *testenv.Server) {
	s.Stop()
	f.waitForLedger("a", "is offline", func(l hub.Ledger) bool { return !l.IsOnline })
}

// listCommandOutcomes waits until no command is pending, and returns "op state" for each, oldest first.
func (f *testFleet) listCommandOutcomes() (outcomes []string) {
	testenv.WaitUntil(f.t, "every command has an outcome", func() bool {
		outcomes = nil
		for _, c := range slices.Backward(testenv.DecodeJSONLines[rpc.Command](f.t, f.runCommand("commands", "--json").RequireSuccess())) {
			if c.State == rpc.CommandQueued || c.State == rpc.CommandDelivered {
				return false
			}
			outcomes = append(outcomes, c.Op+" "+string(c.State))
		}
		return true
	})
	return outcomes
}

func TestHubSupersedesCommands(t *testing.T) {
	t.Parallel()
	const queued = "your decision is queued"
	f := startTestFleet(t)
	s := f.startSidecar("a", testenv.DefaultPolicy)
	submitHeld := func(subject string) string {
		return s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, subject, subject), testenv.ExternalRecipient)
	}
	denied, withdrawn, unacknowledged, approved := submitHeld("One"), submitHeld("Two"), submitHeld("Three"), submitHeld("Four")
	sent := s.SendMailAndWait("Sent", "Hello.")
	s.WaitForState(sent, item.Sent)
	s.Stop()
	arrived, answer := s.BlockUpstream()
	s.Start()
	unknown := s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Unknown", "Hello again."), testenv.InternalRecipient)
	<-arrived
	s.Kill()
	close(answer)
	s.SMTPUpstream = testenv.StartMockSMTPUpstream(t, "127.0.0.1:0", mockserver.SMTPHooks{})
	s.Start()
	f.waitForState(unknown, item.Unknown)
	f.stopSidecar(s)

	// The poll's response is lost after the hub has marked the approval as delivered.
	f.runCommand("approve", unacknowledged).AssertFailure(1, queued)
	testenv.RequireNoError(t, f.execSQL(`UPDATE commands SET state = 'delivered'`))
	f.runCommand("deny", unacknowledged).AssertFailure(1, "may have been sent")
	for _, vote := range [][2]string{
		{"approve", denied}, {"deny", denied}, {"approve", withdrawn}, {"withdraw", withdrawn},
		{"resend", unknown}, {"close", unknown}, {"approve", approved},
	} {
		f.runCommand(vote[0], vote[1]).AssertFailure(1, queued)
	}
	f.runCommand("approve", denied).AssertFailure(1, "is already queued")
	f.runCommand("deny", sent).AssertFailure(1, "cannot deny a message that is sent")

	s.Start()
	s.WaitForState(approved, item.Sent)
	outcomes := strings.ReplaceAll(strings.Join(f.listCommandOutcomes(), " "), "decide ", "")
	if expected := "rejected applied superseded applied superseded applied superseded applied applied"; outcomes != expected {
		t.Errorf("command outcomes are %q, expected %q", outcomes, expected)
	}
	for id, expected := range map[string]item.State{denied: item.Denied, unacknowledged: item.Denied, withdrawn: item.Withdrawn, unknown: item.Closed} {
		if state := s.GetMessage(id).State; state != expected {
			t.Errorf("message %s is %s, expected %s", id, state, expected)
		}
	}
	if mailCount := len(s.SMTPUpstream.ListMails()); mailCount != 1 {
		t.Errorf("%d mails were delivered, expected 1", mailCount)
	}
	f.runCommand("verify").RequireSuccess()
}

func TestHubDeliversBlockingCommandsFirst(t *testing.T) {
	t.Parallel()
	f := startTestFleet(t)
	s := f.startSidecar("a", testenv.DefaultPolicy)
	id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Offer", "Hello."), testenv.ExternalRecipient)
	f.waitForState(id, item.Held)
	f.stopSidecar(s)
	f.runCommand("approve", id).AssertFailure(1, "your decision is queued")
	for _, command := range []string{"resume", "pause"} {
		f.runCommand(command)
	}
	s.Start()
	if outcomes, expected := f.listCommandOutcomes(), []string{"decide applied", "resume superseded", "pause applied"}; !slices.Equal(outcomes, expected) {
		t.Errorf("command outcomes are %q, expected %q", outcomes, expected)
	}
	// A running sidecar sends between two commands, so the pause must be applied first.
	if first := s.ListRecords("--type", "HUB_COMMAND_APPLIED")[0]; first.Cause != "pause" {
		t.Errorf("the sidecar applied %q first, expected the pause", first.Cause)
	}
}

func TestHubPublishesOnlyCompletePolicy(t *testing.T) {
	t.Parallel()
	f := startTestFleet(t)
	path := testenv.WriteTempFile(t, "fleet.yaml", "# generated\n")
	f.runCommand("policy", "publish", path).AssertFailure(1, "is empty")
	if runtime.GOOS != "linux" {
		return
	}
	writer, err := os.Create(path)
	testenv.RequireNoError(t, err)
	_, err = writer.WriteString(testenv.DefaultPolicy)
	testenv.RequireNoError(t, err)
	published := make(chan testenv.CommandResult)
	go func() { published <- f.runCommand("policy", "publish", path) }()
	time.Sleep(time.Second)
	_, err = writer.WriteString(testenv.DenyAllRule)
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, writer.Close())
	(<-published).RequireSuccess()
	testenv.AssertContains(t, f.runCommand("policy", "show").RequireSuccess(), testenv.DenyAllRule)
}
