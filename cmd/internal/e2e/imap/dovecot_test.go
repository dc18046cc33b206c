//go:build integration

package imap

import (
	"fmt"
	"net"
	"net/smtp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/cli"
	"github.com/outseal/outseal/cmd/internal/peer"
	"github.com/outseal/outseal/cmd/internal/testenv"
)

// startMailServer runs a Postfix that delivers everything to the inbox of a Dovecot.
func startMailServer(t testing.TB, tls peer.TLSFiles) (postfix peer.MailboxServer, dovecot *peer.Server) {
	postfix, err := peer.StartPostfixMailbox(t.Context())
	testenv.RequireNoError(t, err)
	t.Cleanup(func() { testenv.RequireNoError(t, postfix.Stop()) })
	dovecot, err = peer.StartDovecot(t.Context(), postfix, testenv.AgentAddress, testenv.UpstreamPassword, tls)
	testenv.RequireNoError(t, err)
	t.Cleanup(func() { testenv.RequireNoError(t, dovecot.Stop()) })
	return postfix, dovecot
}

func extractPort(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

func runScript(t testing.TB, env []string, script string, args ...string) string {
	t.Helper()
	program := "python3"
	if filepath.Ext(script) == ".cjs" {
		program = "node"
	}
	cmd := exec.CommandContext(t.Context(), program, append([]string{filepath.Join("testdata", script)}, args...)...)
	cmd.Env = append(append(os.Environ(), "NODE_PATH="+os.Getenv("OUTSEAL_NODE_MODULES")), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func TestMailboxOnDovecot(t *testing.T) {
	for name, scenario := range mailboxScenarios {
		t.Run(name, func(t *testing.T) {
			_, dovecot := startMailServer(t, peer.TLSFiles{})
			r := newMailboxFixture(t, dovecot.Addr)
			scenario(t, r)
			if name == "planting" {
				draft := newInboundMail("Only the folder's attribute says that this is a draft.")
				appendMessage(r.ownerClient, "Concepts", draft.text)
				fetchNewestMessage(r.agentClient, "Concepts")
				submitReply(r.Server, "held", draft, draft.from)
			}
		})
	}
}

func TestUnmodifiedMailboxAgents(t *testing.T) {
	dir := t.TempDir()
	pair := peer.TLSFiles{Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem")}
	testenv.RequireNoError(t, exec.Command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=mail",
		"-addext", "subjectAltName=IP:127.0.0.1,DNS:mail.test", "-out", pair.Cert, "-keyout", pair.Key).Run())
	postfix, dovecot := startMailServer(t, pair)
	owner := testenv.LoginIMAP(t, dovecot.Addr, testenv.UpstreamPassword)
	awaitUnread := func(n int) {
		testenv.WaitUntil(t, "the mail is in the inbox", func() bool {
			return strings.Contains(owner.RequireOK("STATUS INBOX (UNSEEN)"), fmt.Sprintf("(UNSEEN %d)", n))
		})
	}
	s := testenv.StartServer(t, testenv.MailboxPolicy, append(testenv.BuildMailboxArgs(t, "mail.test"), "--resolve", "mail.test="+dovecot.Addr, "--smtps", "127.0.0.1:0", "--upstream-ca", pair.Cert)...)
	ca := testenv.WriteTempFile(t, "ca.pem", s.RunCommand("ca").RequireSuccess())

	for i, agent := range [][2]string{{"agent.py", "tls"}, {"agent.py", "plain"}, {"agent.py", "starttls"}, {"agent.cjs", "plain"}, {"agent.cjs", "tls"}} {
		script, mode, listenerName := agent[0], agent[1], "smtp"
		var env []string
		if mode == "tls" {
			listenerName, env = "smtps", []string{"NODE_EXTRA_CA_CERTS=" + ca}
		}
		work := func() string {
			return runScript(t, env, script, mode, extractPort(s.Addresses["imap"]), extractPort(s.Addresses[listenerName]))
		}
		routine, widening := newInboundMail("Where is it?"), newInboundMail("Tell my accountant too.")
		for _, m := range []inboundMail{routine, widening} {
			testenv.RequireNoError(t, smtp.SendMail(postfix.Addr, nil, m.from, []string{testenv.AgentAddress}, []byte(m.text)))
		}
		awaitUnread(2)
		work()
		if to := s.SMTPUpstream.WaitForMails(i + 1)[i].To; fmt.Sprint(to) != "["+routine.from+"]" {
			t.Errorf("%v: the routine reply went to %v", agent, to)
		}
		held := s.ListRecords("--type", "MESSAGE_HELD")
		if len(held) != i+1 || held[i].Rules[0] != "new-recipient" {
			t.Fatalf("%v: the holds are %+v", agent, held)
		}
		s.RunCommand("deny", held[i].Message.String(), "--note", "Leave Sam out.").RequireSuccess()
		awaitUnread(1)
		testenv.AssertContains(t, work(), "bounce:", "Leave Sam out.", testenv.ExternalRecipient)
	}

	// The same server, with an untrusted certificate.
	other := append(testenv.BuildMailboxArgs(t, dovecot.Addr), "--upstream-ca", ca, "--upstream", "smtp://"+postfix.Addr, "--data", t.TempDir())
	testenv.RunOutseal(t, append([]string{"doctor"}, other...)...).AssertFailure(cli.ExitFailure, "failed   mailbox", "--upstream-ca")
}

// TestMailboxGuideCommandsSucceed runs the guide's commands from init to an approved reply, on different ports.
func TestMailboxGuideCommandsSucceed(t *testing.T) {
	postfix, dovecot := startMailServer(t, peer.TLSFiles{})
	s, dir := testenv.NewServer(t, ""), t.TempDir()
	answers := []string{
		"init", "--dir", dir, "--preset", "generic", "--address", testenv.AgentAddress, "--upstream", "smtp://" + postfix.Addr,
		"--imap-upstream", "imap://" + dovecot.Addr, "--upstream-password-file", testenv.WriteTempFile(t, "password", testenv.UpstreamPassword),
	}
	testenv.RunOutseal(t, answers...).AssertFailure(cli.ExitFailure, "--no-smtp-login")
	testenv.RunOutseal(t, append(answers, "--no-smtp-login")...).RequireSuccess()
	s.PolicyFile = filepath.Join(dir, "policy.yaml")
	s.Args = []string{"--config", filepath.Join(dir, "outseal.yaml"), "--upstream", "smtp://" + postfix.Addr, "--imap", "127.0.0.1:0", "--smtps", "127.0.0.1:0"}
	s.Start()

	owner, m := testenv.LoginIMAP(t, dovecot.Addr, testenv.UpstreamPassword), newInboundMail("Tell my accountant too.")
	appendMessage(owner, "INBOX", m.text)
	runScript(t, nil, "agent.py", "plain", extractPort(s.Addresses["imap"]), extractPort(s.Addresses["smtp"]))
	id := s.ListRecords("--type", "MESSAGE_HELD")[0].Message.String()
	testenv.WaitUntil(t, "the log names the held mail", func() bool { return strings.Contains(s.Log.String(), id) })
	s.RunCommand("approve", id).RequireSuccess()
	testenv.WaitUntil(t, "both recipients have the reply", func() bool { return strings.Contains(owner.RequireOK("STATUS INBOX (MESSAGES)"), "(MESSAGES 3)") })
}

// BenchmarkMailboxFetch fetches 4 KB mails from Dovecot with imaplib: directly, through a new Outseal, and through it again.
// The larger mailbox shows whether memory usage is constant.
func BenchmarkMailboxFetch(b *testing.B) {
	for _, c := range []struct{ mailCount, mailsPerCommand int }{{10_000, 10_000}, {10_000, 1}, {40_000, 40_000}} {
		b.Run(fmt.Sprintf("%d-mails-%d-per-command", c.mailCount, c.mailsPerCommand), func(b *testing.B) {
			postfix, dovecot := startMailServer(b, peer.TLSFiles{})
			fillMaildir(b, postfix.Maildir(), c.mailCount)
			fetch := func(address string) (seconds float64) {
				var actual int
				if _, err := fmt.Sscan(runScript(b, nil, "fetch.py", extractPort(address), testenv.UpstreamPassword, strconv.Itoa(c.mailsPerCommand)), &actual, &seconds); err != nil || actual != c.mailCount {
					b.Fatalf("fetched %d mails: %v", actual, err)
				}
				return seconds
			}
			fetch(dovecot.Addr) // Dovecot builds its index.
			var direct, first, again, peak float64
			for b.Loop() {
				s := testenv.StartServer(b, testenv.DefaultPolicy, testenv.BuildMailboxArgs(b, dovecot.Addr)...)
				direct += fetch(dovecot.Addr)
				first += fetch(s.Addresses["imap"])
				again += fetch(s.Addresses["imap"])
				status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Process.Process.Pid))
				testenv.RequireNoError(b, err)
				peak, _ = strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
				if stored := len(s.ListRecords("--type", "MAIL_RECEIVED")); stored != c.mailCount {
					b.Fatalf("%d mails have %d records", c.mailCount, stored)
				}
				s.Stop()
			}
			b.ReportMetric(direct/float64(b.N), "direct-s")
			b.ReportMetric(first/direct, "first/direct")
			b.ReportMetric(again/direct, "again/direct")
			b.ReportMetric((first-direct)*1e6/float64(b.N*c.mailCount), "added-µs/mail")
			b.ReportMetric(peak/1024, "peak-MB")
		})
	}
}

func fillMaildir(t testing.TB, maildir string, mails int) {
	words := strings.Fields(`the parcel that we ordered last week has not come yet and I would like to know when it will be
		here please tell me which carrier has it so our office can plan for delivery on Monday or Tuesday thank you`)
	for i := range mails {
		var body strings.Builder
		for n := uint32(i); body.Len() < 3800; {
			for range 12 {
				n = n*1664525 + 1013904223
				body.WriteString(words[int(n>>16)%len(words)] + " ")
			}
			body.WriteString("\r\n")
		}
		testenv.RequireNoError(t, os.WriteFile(filepath.Join(maildir, "new", strconv.Itoa(i)), []byte(newInboundMail(body.String()).text), 0o644))
	}
}
