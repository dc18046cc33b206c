package approval

import (
	"net/http"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

func TestPauseAndTrustCommands(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	s.RunCommand("pause", "--agent", "nobody").AssertFailure(1, "not one of default")
	testenv.AssertContains(t, s.RunCommand("pause").RequireSuccess(), "All mail is paused")
	pausedID := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.InternalRecipient, "One", "One."), testenv.InternalRecipient)
	risky := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Two", "Two."), testenv.ExternalRecipient)
	s.RunCommand("approve", risky, "--trust", strings.ToUpper(testenv.ExternalRecipient)).RequireSuccess()
	testenv.WaitUntil(t, "the approved mail is parked", func() bool { return len(s.ListRecords("--type", "held", "--message-id", risky)) == 2 })
	if len(s.SMTPUpstream.ListMails()) != 0 {
		t.Error("mail left during the pause")
	}
	testenv.AssertContains(t, s.RunCommand("resume").RequireSuccess(), "2 messages queued again")
	testenv.AssertContains(t, s.CallAPIExpectingStatus(http.StatusOK, http.MethodGet, "/v1/messages/"+pausedID+"?wait=60", ""), `"state":"sent"`)
	s.WaitForState(risky, item.Sent)

	s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.ExternalRecipient, "Three", "Three."), testenv.ExternalRecipient)
	testenv.AssertContains(t, strings.ToLower(s.RunCommand("trust").RequireSuccess()), testenv.ExternalRecipient)
	s.RunCommand("trust", "revoke", testenv.ExternalRecipient).RequireSuccess()
	s.RunCommand("trust", "revoke", testenv.ExternalRecipient).AssertFailure(1, "no reviewer has trusted")
	s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Four", "Four."), testenv.ExternalRecipient)
}
