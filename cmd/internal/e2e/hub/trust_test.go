//go:build integration

package hub

import (
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestHubRevokesTrust(t *testing.T) {
	t.Parallel()
	f := startTestFleet(t)
	online, offline := f.startSidecar("online", testenv.DefaultPolicy), f.startSidecar("offline", testenv.DefaultPolicy)
	for label, s := range map[string]*testenv.Server{"online/1": online, "offline/2": offline} {
		id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Hello", label), testenv.ExternalRecipient)
		f.waitForReplication(label, s)
		f.runCommand("approve", id, "--trust", testenv.ExternalRecipient).RequireSuccess()
	}
	testenv.AssertContains(t, f.runCommand("trust", "list").RequireSuccess(), testenv.ExternalRecipient, "on online/1", "on offline/2")
	f.runCommand("trust", "revoke", "nobody@stranger.example").AssertFailure(1, "no reviewer has trusted")

	id := offline.ListRecords("--type", "RECIPIENT_TRUSTED")[0].ID.String()
	offline.Stop()
	f.runCommand("trust", "revoke", testenv.ExternalRecipient).AssertFailure(1, "give the id "+id)
	online.WaitForRecords(1, "TRUST_REVOKED")
	f.runCommand("trust", "revoke", id).AssertFailure(1, "the trust ends when it is back")
	offline.Start()
	offline.WaitForRecords(1, "TRUST_REVOKED")
}
