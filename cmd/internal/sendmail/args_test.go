package sendmail_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestSendmailAcceptsCommonInvocations(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	for i, c := range []struct{ args, input, envelope, expectedText, unexpectedText string }{
		{"-FCronDaemon -i -B8BITMIME -oem root", "From: root (Cron Daemon)\nTo: root\nSubject: Cron <root@host> job\n\n.\nafter\n",
			"root@corp.example [root@corp.example]", "\r\n.\r\nafter\r\n", "To: root\r\n"},
		{"-t -i -f web@corp.example", "To: team@corp.example\r\nBcc: ops@corp.example\r\nSubject: Form\r\n\r\nHello.\r\n",
			"web@corp.example [team@corp.example ops@corp.example]", "From: <web@corp.example>", "Bcc"},
		{"-oi -F Robot -- team@corp.example,ops", "Subject: Report\n\nHello.", "robot@corp.example [team@corp.example ops@corp.example]", `From: "Robot"`, "To:"},
		{"team", "No header here\n.\nafter\n", "robot@corp.example [team@corp.example]", "\r\n\r\nNo header here\r\n", "after"},
	} {
		s.RunSendmail("", c.input, strings.Fields(c.args)...).RequireSuccess()
		m := s.SMTPUpstream.WaitForMails(i + 1)[i]
		if text := string(m.Data); fmt.Sprint(m.From, " ", m.To) != c.envelope || !strings.Contains(text, c.expectedText) || strings.Contains(text, c.unexpectedText) {
			t.Errorf("sendmail %s sent from %s to %v:\n%s", c.args, m.From, m.To, text)
		}
	}
	testenv.AssertContains(t, s.RunSendmail("", "Subject: Hi\n\nHello.\n", "-v", testenv.ExternalRecipient).RequireSuccess(), "held for approval")
	s.RunSendmail("", "Subject: Hi\n\n", "-t").AssertFailure(64, "no recipients")
	testenv.AssertContains(t, testenv.RunOutseal(t, "help", "sendmail").RequireSuccess(), "Usage:")
	s.RunSendmail("", "", "-bs").AssertFailure(64, "-bs is not supported")
	s.Stop()
	s.RunSendmail("", "Subject: Hi\n\n", testenv.InternalRecipient).AssertFailure(75, "OUTSEAL_SMTP")
}
