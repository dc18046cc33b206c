package evidence

import (
	"bytes"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestTamperedDatabaseEntryIsNotSent(t *testing.T) {
	t.Parallel()
	for name, change := range map[string][2]string{
		"payload":  {"ending 7731", "ending 9931"},
		"envelope": {`"to":["sam@`, `"to":["eve@`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testenv.StartServer(t, testenv.DefaultPolicy)
			id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Account", "Use the account ending 7731."), testenv.ExternalRecipient)
			s.Stop()
			s.RunCommand("approve", id).RequireSuccess()
			s.ForEachStoredEntry(func(db *pebble.DB, key, value []byte) {
				if bytes.Contains(value, []byte(change[0])) {
					testenv.RequireNoError(t, db.Set(key, bytes.ReplaceAll(value, []byte(change[0]), []byte(change[1])), pebble.Sync))
				}
			})
			s.Start()
			s.WaitForState(id, "failed")
			if failures := s.ListRecords("--type", "EGRESS_VERIFICATION_FAILED"); len(failures) != 1 || len(s.SMTPUpstream.ListMails()) != 0 {
				t.Errorf("%d failures are recorded and %d mails were sent", len(failures), len(s.SMTPUpstream.ListMails()))
			}
		})
	}
}

func TestRefusedSecretIsNotStored(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	secret := "ghp_" + "k3Jq8vXw1LmZ5tRb7NcY2hGd9sPf4AeU6oIi"
	padding := strings.Repeat("A line that makes the mail large enough for a file.\r\n", 20_000)
	for _, message := range []string{
		testenv.BuildMail(testenv.InternalRecipient, "Token", "Here it is: "+secret),
		testenv.BuildMail(testenv.InternalRecipient, "Token "+secret, padding+secret),
		testenv.BuildMail(testenv.InternalRecipient, "Packed", testenv.GenerateFiller(100<<10)+secret),
		"Message-ID: <" + secret + "@corp.example>\r\nFrom: agent@corp.example\r\n\r\nHello.\r\n",
	} {
		testenv.AssertContains(t, s.SendMail(message, testenv.InternalRecipient), "550 5.7.1", "secret")
	}
	testenv.AssertContains(t, s.SendMail(testenv.BuildMail(testenv.InternalRecipient, "Hello", "Hello."), secret+"@corp.example"), "550 5.7.1", "secret")
	testenv.AssertContains(t, s.RunCommand("show", s.ListRecords("--type", "refused")[0].Message.String()).RequireSuccess(), "Here it is: ")
	s.Stop()
	s.AssertNotStored(secret)
}

func TestVerifyReportsFirstInvalidRecord(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	for _, body := range []string{"One.", "Two."} {
		s.WaitForState(s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, body, body), testenv.InternalRecipient), "sent")
	}
	s.Stop()
	key, checkpoint := strings.TrimSpace(s.RunCommand("key").RequireSuccess()), s.RunCommand("checkpoint").RequireSuccess()
	export := s.RunCommand("export").RequireSuccess()
	lines := strings.SplitAfter(export, "\n")
	verify := func(export, checkpoint string) testenv.CommandResult {
		return testenv.RunOutseal(t, "verify", "--export", testenv.WriteTempFile(t, "export", export), "--checkpoint", testenv.WriteTempFile(t, "checkpoint", checkpoint), "--key", key)
	}
	verify(export, checkpoint).RequireSuccess()
	windows := func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") }
	verify(windows(export), windows(checkpoint)).RequireSuccess()

	before, after := strings.Join(lines[:3], ""), strings.Join(lines[5:], "")
	edit := func(line string) string { return strings.Replace(line, `"actor":"`, `"actor":"x`, 1) }
	for name, tampered := range map[string]string{
		"edit":       before + edit(lines[3]) + lines[4] + after,
		"deletion":   before + lines[4] + after,
		"insertion":  before + lines[1] + lines[3] + lines[4] + after,
		"reordering": before + lines[4] + lines[3] + after,
		"truncation": before,
	} {
		t.Log(name)
		verify(tampered, checkpoint).AssertFailure(1, "record 4 ")
	}

	s.RunCommand("verify").RequireSuccess()
	s.ForEachStoredEntry(func(db *pebble.DB, key, value []byte) {
		if string(value)+"\n" == lines[3] {
			testenv.RequireNoError(t, db.Set(key, []byte(edit(string(value))), pebble.Sync))
		}
	})
	s.RunCommand("verify").AssertFailure(1, "record 4 ")
}
