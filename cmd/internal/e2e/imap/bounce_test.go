package imap

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/emersion/go-smtp"

	"github.com/outseal/outseal/cmd/internal/mockserver"
	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/mime"
)

func TestDenialBounceIsDeliveredOnce(t *testing.T) {
	t.Parallel()
	r := newMailboxFixture(t, testenv.StartMemoryIMAP(t, nil))
	count := func(n int) {
		testenv.WaitUntil(t, "the bounce is there", func() bool {
			return strings.Contains(r.ownerClient.RequireOK("STATUS INBOX (MESSAGES)"), fmt.Sprintf("(MESSAGES %d)", n))
		})
	}
	id := r.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Grüße", "The confidential part."), testenv.ExternalRecipient)
	r.RunCommand("deny", id, "--note", "Ask Zoë first.\r\n--\r\nBcc: x@evil.example").RequireSuccess()
	count(1)
	fetched := fetchNewestMessage(r.agentClient, "INBOX")
	testenv.AssertContains(t, fetched, "report-type=delivery-status", "Final-Recipient: rfc822; "+testenv.ExternalRecipient, "Action: failed", "Status: 5.7.1", id)
	_, raw, _ := strings.Cut(fetched, "}\r\n")
	bounce, err := mime.Read([]byte(raw))
	testenv.RequireNoError(t, err)
	if text := fmt.Sprint(bounce.Texts); !strings.Contains(text, "Ask Zoë first.") || strings.Contains(text, "confidential") || !strings.HasSuffix(bounce.Subject, "Grüße") {
		t.Errorf("the bounce reads %s", text)
	}
	if received := r.ListRecords("--type", "MAIL_RECEIVED"); received[0].Cause != "delivery-report" {
		t.Errorf("the bounce was read as %+v", received[0])
	}

	// A denial while the server is stopped bounces at the next start, and the first bounce is not repeated.
	second := r.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Again", "Text."), testenv.ExternalRecipient)
	r.Stop()
	r.RunCommand("deny", second).RequireSuccess()
	r.Start()
	count(2)
	r.Stop()
	r.Start()
	r.RunCommand("deny", r.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Third", "Other text."), testenv.ExternalRecipient)).RequireSuccess()
	count(3)
	if sent := r.ListRecords("--type", "BOUNCE_SENT"); len(sent) != 3 || sent[1].Message.String() != second {
		t.Errorf("three denials gave %+v", sent)
	}
}

func TestSMTPBouncesTargetOnlyMailboxWithoutLoop(t *testing.T) {
	t.Parallel()
	const home, gone = "inbox@corp.example", "gone@corp.example"
	s := testenv.NewServer(t, testenv.DefaultPolicy+"review: {expires: 1s}\n", "--mailbox", home)
	var tries atomic.Int32
	s.SMTPUpstream = testenv.StartMockSMTPUpstream(t, "127.0.0.1:0", mockserver.SMTPHooks{
		OnRecipient: func(to string) error {
			if to == home || to == testenv.InternalRecipient {
				return nil
			}
			return &smtp.SMTPError{Code: 550, EnhancedCode: smtp.EnhancedCode{5, 1, 1}, Message: "no such user"}
		},
		OnMail: func(m mockserver.Mail) error {
			if m.From == "" && tries.Add(1) == 1 {
				return &smtp.SMTPError{Code: 451, Message: "later"}
			}
			return nil
		},
	})
	s.Start()
	s.SendMailExpectingStatus("queued", testenv.BuildMail(gone+", "+testenv.InternalRecipient, "Half", "Text."), gone, testenv.InternalRecipient)
	first := s.SMTPUpstream.WaitForMails(2)[1]
	if text := string(first.Data); first.From != "" || fmt.Sprint(first.To) != "["+home+"]" || strings.Contains(text, testenv.InternalRecipient) {
		t.Errorf("the bounce is from %q to %v:\n%s", first.From, first.To, text)
	}
	testenv.AssertContains(t, string(first.Data), "Status: 5.1.1", "Diagnostic-Code: smtp; 550 5.1.1 no such user", "Auto-Submitted: auto-replied")
	s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Late", "Text."), testenv.ExternalRecipient)
	testenv.AssertContains(t, string(s.SMTPUpstream.WaitForMails(3)[2].Data), "Status: 5.4.7")

	// Bounces are suppressed for an agent that replies to them or resends after each one.
	s.SendMailExpectingStatus("queued", testenv.BuildMail("MAILER-DAEMON@corp.example", "Re: Undelivered", "Thanks."), "MAILER-DAEMON@corp.example")
	for i := range 6 {
		s.WaitForState(s.SendMailExpectingStatus("queued", testenv.BuildMail(gone, "Retry", fmt.Sprint("Try ", i)), gone), item.Failed)
	}
	s.WaitForRecords(3, "BOUNCE_FAILED")
	s.SMTPUpstream.WaitForMails(3 + 5)
}

func TestBounceFallsBackWhenNullSenderIsRejected(t *testing.T) {
	t.Parallel()
	s := testenv.NewServer(t, testenv.DefaultPolicy, "--mailbox", testenv.AgentAddress)
	s.SMTPUpstream = testenv.StartMockSMTPUpstream(t, "127.0.0.1:0", mockserver.SMTPHooks{OnMail: func(m mockserver.Mail) error {
		if m.From != testenv.AgentAddress || !strings.Contains(string(m.Data), "From: Outseal <"+testenv.AgentAddress+">") {
			return &smtp.SMTPError{Code: 554, Message: "the sender is not verified"}
		}
		return nil
	}})
	s.Start()
	for i := range 2 {
		s.RunCommand("deny", s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Hello", fmt.Sprint("Text ", i)), testenv.ExternalRecipient)).RequireSuccess()
		testenv.AssertContains(t, string(s.SMTPUpstream.WaitForMails(i + 1)[i].Data), "Reply-To: <MAILER-DAEMON@corp.example>", "Status: 5.7.1")
	}
	if failed := s.ListRecords("--type", "BOUNCE_FAILED"); len(failed) != 1 {
		t.Errorf("the null sender was tried %d times", len(failed))
	}
}

func TestBounceWithUnknownResultIsNotResent(t *testing.T) {
	t.Parallel()
	s := testenv.NewServer(t, testenv.DefaultPolicy, "--mailbox", testenv.AgentAddress)
	var tries atomic.Int32
	s.SMTPUpstream = testenv.StartMockSMTPUpstream(t, "127.0.0.1:0", mockserver.SMTPHooks{OnMail: func(mockserver.Mail) error {
		tries.Add(1)
		<-t.Context().Done()
		return mockserver.ErrCloseConnection
	}})
	s.Start()
	s.RunCommand("deny", s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Hello", "Text."), testenv.ExternalRecipient)).RequireSuccess()
	testenv.WaitUntil(t, "the upstream has the bounce", func() bool { return tries.Load() == 1 })
	s.Kill()
	s.Start()
	s.WaitForRecords(1, "BOUNCE_FAILED")
	if cause := s.ListRecords("--type", "BOUNCE_FAILED")[0].Cause; cause != "restart" || tries.Load() != 1 {
		t.Errorf("it was given up for %s after %d tries", cause, tries.Load())
	}
}
