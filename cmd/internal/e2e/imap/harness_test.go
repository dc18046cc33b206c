package imap

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/ledger"
)

func appendMessage(c *testenv.IMAPClient, mailbox, message string) {
	c.T.Helper()
	c.WriteText(fmt.Sprintf("t APPEND %s {%d}\r\n", mailbox, len(message)))
	c.ReadUntil("+")
	c.WriteText(message + "\r\n")
	testenv.AssertContains(c.T, c.ReadUntil("t "), "t OK")
}

// fetchNewestMessage fetches the complete last message of mailbox.
func fetchNewestMessage(c *testenv.IMAPClient, mailbox string) string {
	c.T.Helper()
	c.RequireOK("SELECT %s", mailbox)
	return c.RequireOK("FETCH * (BODY.PEEK[])")
}

// inboundMail is a mail from a new, unique sender.
type inboundMail struct{ id, from, text string }

func newInboundMail(body string, header ...string) inboundMail {
	name := strings.ReplaceAll(ledger.NewID().String(), "-", "")
	m := inboundMail{id: name + "@mail.example", from: "u" + name + "@customer.example"}
	header = append(header, "From: "+m.from, "To: "+testenv.AgentAddress, "Subject: My order", "Message-ID: <"+m.id+">")
	m.text = strings.Join(header, "\r\n") + "\r\n\r\n" + body + "\r\n"
	return m
}

// submitReply replies to m, and requires the expected status ("queued" or "held").
func submitReply(s *testenv.Server, expected string, m inboundMail, to ...string) string {
	s.T.Helper()
	return s.SendMailExpectingStatus(expected, testenv.BuildMail(strings.Join(to, ", "), "Re: My order", "It ships today. "+m.id, "In-Reply-To: <"+m.id+">"), to...)
}

// mailboxFixture has an agent's IMAP session through Outseal and the owner's direct session.
type mailboxFixture struct {
	*testenv.Server
	agentClient, ownerClient *testenv.IMAPClient
}

func newMailboxFixture(t testing.TB, address string) *mailboxFixture {
	s := testenv.StartServer(t, testenv.MailboxPolicy, testenv.BuildMailboxArgs(t, address)...)
	return &mailboxFixture{s, testenv.LoginIMAP(t, s.Addresses["imap"], "dummy"), testenv.LoginIMAP(t, address, testenv.UpstreamPassword)}
}

func (f *mailboxFixture) restart() {
	f.Kill()
	f.Start()
	f.agentClient = testenv.LoginIMAP(f.T, f.Addresses["imap"], "dummy")
}
