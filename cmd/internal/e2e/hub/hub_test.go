//go:build integration

package hub

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/proxy/agentauth"
)

func TestHubMergesSidecarQueues(t *testing.T) {
	t.Parallel()
	f := startTestFleet(t)
	a, b := f.startSidecar("a", testenv.DefaultPolicy), f.startSidecar("b", testenv.DefaultPolicy)
	mail := testenv.BuildMail(testenv.ExternalRecipient, "Confidential offer", "Hello.")
	first, second := a.SendMailExpectingStatus("held", mail, testenv.ExternalRecipient), b.SendMailExpectingStatus("held", testenv.BuildMail("kim@other.example", "Second", "Hi."), "kim@other.example")
	f.waitForState(first, item.Held)
	f.waitForState(second, item.Held)
	testenv.AssertContains(t, f.runCommand("holds").RequireSuccess(), first, second, testenv.ExternalRecipient, "Confidential offer", "new-recipient")
	testenv.AssertContains(t, f.runCommand("show", first).RequireSuccess(), "Hello.", "MESSAGE_HELD", "a/1")
	if raw := f.runCommand("show", first, "--raw").RequireSuccess(); raw != mail {
		t.Errorf("the payload is %q", raw)
	}

	testenv.AssertContains(t, f.runCommand("approve", first, "--note", "fine", "--trust", testenv.ExternalRecipient).RequireSuccess(), "is approved")
	a.SMTPUpstream.WaitForMails(1)
	f.runCommand("approve", first).AssertFailure(1, "already recorded")
	testenv.AssertContains(t, f.runCommand("deny", second).RequireSuccess(), "is denied")
	f.runCommand("approve", second).AssertFailure(1, "the message is denied")
	testenv.AssertContains(t, f.runCommand("holds").RequireSuccess(), "Nothing is held")
	testenv.AssertContains(t, f.runCommand("commands").RequireSuccess(), "applied", "rejected", "the message is denied")
	testenv.AssertContains(t, a.RunCommand("log", "--json").RequireSuccess(), `"decided_from":"hub, command line"`, "HUB_COMMAND_APPLIED")
	testenv.AssertContains(t, strings.Join(f.listHubRecords("hub-command-queued,hub-command-delivered,hub-command-applied,hub-command-rejected"), ","),
		"HUB_COMMAND_QUEUED decide,HUB_COMMAND_DELIVERED decide,HUB_COMMAND_APPLIED decide", "HUB_COMMAND_REJECTED decide")

	f.waitForState(first, item.Sent)
	sent := a.GetMessage(first)
	for _, text := range []string{" SAM@Stranger.example", "stranger.example", "<" + sent.RFCMessageID + ">", sent.PayloadSHA256.String()} {
		if found := f.searchMessages(text); len(found) != 1 || found[0].ID != sent.ID || found[0].Subject != "Confidential offer" {
			t.Errorf("%q finds %v", text, found)
		}
	}
	if all, newest := f.searchMessages("--agent", "default"), f.searchMessages("--limit", "1"); len(all) != 2 || len(newest) != 1 || newest[0].ID.String() != second {
		t.Errorf("all mail is %v, and the newest %v", all, newest)
	}
	testenv.AssertContains(t, f.runCommand("why", sent.RFCMessageID).RequireSuccess(), "Confidential offer", "hub, command line")
	testenv.AssertContains(t, f.runCommand("log", "--to", testenv.ExternalRecipient, "--message-id", first).RequireSuccess(), "a/1", "MESSAGE_SENT")
	a.RunCommand("rotate-key").RequireSuccess()
	f.checkProof(first, "a")
	f.waitForReplication("a", a)
	testenv.RunOutseal(t, "verify", "--export", testenv.WriteTempFile(t, "export", f.runCommand("export", "a").RequireSuccess()), "--checkpoint", testenv.WriteTempFile(t, "note", f.runCommand("checkpoint", "a").RequireSuccess()),
		"--key", f.runCommand("key", "a").RequireSuccess(), "--witness-key", f.runCommand("key").RequireSuccess()).RequireSuccess()

	testenv.AssertContains(t, f.runCommand("erase", "--address", testenv.ExternalRecipient, "--dry-run").RequireSuccess(), "a/1: would erase message "+first)
	testenv.AssertContains(t, f.runCommand("erase", "--address", testenv.ExternalRecipient).RequireSuccess(), "a/1: erased message "+first)
	f.runCommand("show", first, "--raw").AssertFailure(1)
	if found := f.searchMessages(testenv.ExternalRecipient); len(found) != 0 {
		t.Errorf("an erased address finds %v", found)
	}
	// No table has stored the mail in any readable form.
	testenv.RequireNoError(t, f.execSQL(`DO $$ DECLARE name text; n int; BEGIN FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
		EXECUTE format('SELECT count(*) FROM %I t WHERE t::text ~ %L', name, 'Confidential|sam@|' || encode('Confidential', 'hex') || '|' || encode('sam@str', 'hex')) INTO n;
		ASSERT n = 0, name || ' has content'; END LOOP; END $$`))
	testenv.AssertContains(t, f.runCommand("verify").RequireSuccess(), "2 ledgers")
	a.RunCommand("verify").RequireSuccess()
}

func (f *testFleet) checkProof(id, ledger string) {
	f.t.Helper()
	file := filepath.Join(f.t.TempDir(), "proof")
	f.runCommand("prove", id, "--out", file).RequireSuccess()
	testenv.AssertContains(f.t, testenv.RunOutseal(f.t, "verify", "--proof", file, "--key", f.runCommand("key", ledger).RequireSuccess(), "--witness-key", f.runCommand("key").RequireSuccess()).RequireSuccess(),
		"Subject:", "The witness outseal-hub/")
}

func TestHubServesConsole(t *testing.T) {
	t.Parallel()
	token, digest := agentauth.NewToken()
	f := startTestFleet(t, "--operators", testenv.WriteTempFile(t, "operators.yaml", "operators: [{name: ops, role: approver, token_sha256: "+digest.String()+"}]"))
	other := f.addReplica()
	s := f.startSidecar("a", testenv.DefaultPolicy+"rules: [{name: two, when: 'true', action: hold, approvals: 2}]")
	const parts = "--b\r\n\r\nSee the file.\r\n--b\r\nContent-Disposition: attachment; filename=a.txt\r\n\r\nfile text\r\n--b--"
	id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Needs two", parts, "Content-Type: multipart/mixed; boundary=b"), testenv.ExternalRecipient)
	f.waitForState(id, item.Held)

	origin, link, _ := strings.Cut(strings.TrimSpace(f.runCommand("login", "ana", "--role", "admin").RequireSuccess()), "/login#")
	jar, err := cookiejar.New(nil)
	testenv.RequireNoError(t, err)
	ana := &http.Client{Jar: jar}
	_, home, _ := testenv.FetchConsole(t, ana, "POST", origin+"/login", "", "token="+link)
	if !strings.HasSuffix(other.Addresses["listen"], ":"+home.Port()) {
		t.Fatalf("the link leads to %s", home)
	}
	// A session created on one replica is valid on the other.
	base := strings.Replace(f.url, "127.0.0.1", "localhost", 1) + home.Path
	page := func(method, path, form string, expectedTexts ...string) {
		t.Helper()
		status, _, body := testenv.FetchConsole(t, ana, method, base+path, "", form)
		testenv.AssertContains(t, body, expectedTexts...)
		if status != http.StatusOK {
			t.Errorf("%s is answered %d", path, status)
		}
	}
	page("GET", "?q="+testenv.ExternalRecipient+"&rule=two&agent=default", "", "Needs two")
	page("GET", "?tray=trouble", "")
	page("GET", "changes?version=1", "")
	page("GET", "messages/"+id, "", "See the file.")
	page("GET", "messages/"+id+"/files/0/0", "", "file text")
	page("GET", "messages/"+id+"/why", "", "Needs two")
	page("GET", "search?q=stranger.example", "", "Needs two")
	page("GET", "ledger", "", "Sidecars", "agent:default on a/1", "HUB_LEDGER_JOINED")
	page("GET", "ledger/checkpoint", "", "outseal roster 1")
	page("GET", "overview?days=7", "", "new-recipient")
	if status, _, _ := testenv.FetchConsole(t, http.DefaultClient, "GET", base, "", ""); status != http.StatusUnauthorized {
		t.Errorf("a stranger is answered %d", status)
	}

	// The sidecar evaluates the quorum, and counts each reviewer once.
	d := s.GetMessage(id)
	vote := url.Values{"step": {"approve"}, "seen": {id + " " + d.Binding.String() + " 1"}}.Encode()
	page("POST", "decide", vote, "More approvals are needed")
	page("POST", "decide", vote, "More approvals are needed")
	decide := func(binding string) int {
		status, _, _ := testenv.FetchConsole(t, http.DefaultClient, "POST", f.url+"/v1/messages/"+id+"/decision", token,
			`{"step":"approve","trust":["`+testenv.ExternalRecipient+`"],"binding":"`+binding+`"}`)
		return status
	}
	if wrong, right := decide(d.PayloadSHA256.String()), decide(d.Binding.String()); wrong != http.StatusConflict || right != http.StatusOK {
		t.Errorf("a vote on other bytes is answered %d, and one on these %d", wrong, right)
	}
	s.SMTPUpstream.WaitForMails(1)
	page("GET", "controls", "", testenv.ExternalRecipient, "ops on a/1", "ana")
	page("POST", "trust/revoke", "id="+s.ListRecords("--type", "RECIPIENT_TRUSTED")[0].ID.String(), "Nobody yet")
	page("POST", "pause", "", "All mail is paused")
	page("GET", "overview", "", "under 1")
	_, _, metrics := testenv.FetchConsole(t, http.DefaultClient, "GET", f.url+"/metrics", "", "")
	testenv.AssertContains(t, metrics, `outseal_hub_ledgers{state="live"} 1`, `outseal_hub_pauses{cause="person"} 1`)
	page("POST", "people/remove", "name=nobody")
	f.runCommand("verify").RequireSuccess()

	s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Out of reach", "Hello."), testenv.ExternalRecipient)
	s.Stop()
	page("GET", "", "", "Recipients not available")
}

func TestHubControlsAllSidecars(t *testing.T) {
	t.Parallel()
	f := startTestFleet(t, "--limit-recipients", "3")
	a, own := f.startSidecar("a", ""), f.startSidecar("own", testenv.DefaultPolicy)
	f.runCommand("policy", "publish", testenv.WriteTempFile(t, "bad.yaml", "internal_domain: [corp.example]")).AssertFailure(2, "internal_domain")
	f.runCommand("policy", "publish", testenv.WriteTempFile(t, "fleet.yaml", testenv.DefaultPolicy)).AssertFailure(1, "version 1", "own/2 says: this sidecar has a policy file of its own")
	if v := testenv.DecodeJSONLines[hub.PolicyVersion](t, f.runCommand("policy", "list", "--json").RequireSuccess()); len(v) != 1 || v[0].Author != getUserName(t) || v[0].AppliedCount != 1 || v[0].RejectedCount != 1 {
		t.Errorf("the versions are %+v", v)
	}
	testenv.AssertContains(t, f.runCommand("commands", "--policy", "1").RequireSuccess(), "policy 1", "of its own")
	testenv.AssertContains(t, f.runCommand("policy", "show").RequireSuccess(), testenv.DefaultPolicy)

	// Neither sidecar exceeds the limit individually.
	for _, s := range []*testenv.Server{a, a, own, own} {
		s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Note", t.TempDir()), testenv.InternalRecipient)
	}
	for _, s := range []*testenv.Server{a, own} {
		testenv.WaitUntil(t, "the agent is paused", func() bool { return len(s.ListRecords("--type", "SENDING_PAUSED")) == 1 })
	}
	testenv.AssertContains(t, f.replicas[0].Log.String(), "alert: HUB_LIMIT_PASSED")

	// A sidecar that joins later applies the pause and the policy before it accepts mail.
	late := f.startSidecar("late", "")
	testenv.WaitUntil(t, "it has the policy", func() bool { return len(late.ListRecords("--type", "HUB_COMMAND_APPLIED")) == 2 })
	pausedID := late.SendMailExpectingStatus("held", testenv.BuildMail(testenv.InternalRecipient, "Parked", "Hello."), testenv.InternalRecipient)
	f.waitForState(pausedID, item.Held)
	testenv.AssertContains(t, f.runCommand("holds", "--rule", "paused").RequireSuccess(), pausedID)
	f.runCommand("resume", "--agent", "default").RequireSuccess()
	late.SMTPUpstream.WaitForMails(1)
	testenv.AssertContains(t, f.runCommand("pause", "--agent", "nobody").Stderr, "check the name")

	// With the hub down, a restart keeps the hub's policy.
	f.replicas[0].Stop()
	a.Kill()
	a.Start()
	a.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Alone", "Hello."), testenv.InternalRecipient)
	f.replicas[0].start()
	f.waitForReplication("a", a)
	f.waitForHubRecords("hub-limit-passed", "HUB_LIMIT_PASSED")

	f.runCommand("revoke", "a").RequireSuccess()
	testenv.WaitUntil(t, "the sidecar alerts", func() bool { return len(a.ListRecords("--type", "HUB_DOWN")) == 1 })
	testenv.RequireNoError(t, f.execSQL(`UPDATE enrolments SET revoked = NULL`))
	testenv.WaitUntil(t, "the sidecar is back", func() bool { return len(a.ListRecords("--type", "HUB_UP")) == 1 })
	f.runCommand("revoke", "a").RequireSuccess()
	a.Stop()
	a.Args = f.enrollSidecar("a")
	a.Start()
	f.waitForReplication("a", a)
}

func TestHubHandlesStaleSidecar(t *testing.T) {
	t.Parallel()
	archive := t.TempDir()
	f := startTestFleet(t, "--stale-after", "1s", "--archive", archive)
	s := f.startSidecar("a", testenv.DefaultPolicy, "--archive", archive)
	mail := testenv.BuildMail(testenv.InternalRecipient, "Archived", "Kept for good.")
	sent := s.SendMailExpectingStatus("queued", mail, testenv.InternalRecipient)
	held, late := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Waits", "Hello."), testenv.ExternalRecipient), s.SendMailExpectingStatus("held", testenv.BuildMail("kim@other.example", "Too late", "Hi."), "kim@other.example")
	s.WaitForState(sent, item.Sent)
	s.Stop()
	f.waitForReplication("a", s)
	const roster = "hub-ledger-stale,hub-ledger-returned,hub-ledger-retired"
	f.waitForHubRecords(roster, "HUB_LEDGER_STALE stopped")
	testenv.AssertContains(t, f.runCommand("verify").RequireSuccess(), "a/1 is stale")
	testenv.AssertContains(t, f.runCommand("holds").RequireSuccess(), held, "its sidecar does not answer")

	// A vote stays queued for an offline sidecar until it expires.
	f.runCommand("approve", late).AssertFailure(1, "your decision is queued")
	testenv.RequireNoError(t, f.execSQL(`UPDATE commands SET expires = now()`))
	f.runCommand("approve", held).AssertFailure(1, "your decision is queued")
	f.waitForHubRecords("hub-command-expired", "HUB_COMMAND_EXPIRED decide")
	s.Start()
	testenv.AssertContains(t, string(s.SMTPUpstream.WaitForMails(2)[1].Data), "Waits")
	f.waitForHubRecords(roster, "HUB_LEDGER_STALE stopped", "HUB_LEDGER_RETURNED stale")
	f.runCommand("retire", "a").AssertFailure(1, "still connected")
	s.Kill()
	testenv.RequireNoError(t, os.RemoveAll(s.DataDirectory))
	f.waitForLedger("a", "is stale", func(l hub.Ledger) bool { return l.State == hub.LedgerStale })
	testenv.AssertContains(t, f.runCommand("retire", "a").RequireSuccess(), "is retired")
	f.waitForHubRecords(roster, "HUB_LEDGER_STALE stopped", "HUB_LEDGER_RETURNED stale", "HUB_LEDGER_STALE vanished", "HUB_LEDGER_RETIRED")
	testenv.AssertContains(t, f.runCommand("holds").RequireSuccess(), "Nothing is held")
	f.runCommand("approve", late).AssertFailure(1, "retired")

	if d := testenv.DecodeJSONLines[view.Detail](t, f.runCommand("show", sent, "--json").RequireSuccess())[0]; d.Subject != "Archived" || d.State != item.Sent || len(d.Mails) != 1 || d.UnavailableReason != "" {
		t.Errorf("from the archive it is %+v", d)
	}
	if raw := f.runCommand("show", sent, "--raw").RequireSuccess(); raw != mail {
		t.Errorf("the archived payload is %q", raw)
	}
	f.checkProof(sent, "a")
	testenv.AssertContains(t, f.runCommand("erase", "--address", testenv.InternalRecipient).RequireSuccess(), "erased index entry "+sent)
	f.runCommand("show", sent, "--raw").AssertFailure(1, "it was erased")
}

func TestHubDetectsTampering(t *testing.T) {
	t.Parallel()
	f := startTestFleet(t)
	s := f.startSidecar("a", testenv.DefaultPolicy)
	s.WaitForState(s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "One", "Hello."), testenv.InternalRecipient), item.Sent)
	s.Stop()
	f.replicas[0].Stop()
	for _, table := range []string{"records", "checkpoints", "subtrees", "notes", "policies"} {
		for _, statement := range []string{"DELETE FROM ", "TRUNCATE ", "SET session_replication_role = replica; DELETE FROM "} {
			if err := f.execSQL(statement + table); err == nil || !strings.Contains(err.Error(), "append-only") {
				t.Errorf("%s%s: %v", statement, table, err)
			}
		}
	}
	const change = `UPDATE records SET line = convert_to(replace(convert_from(line, 'UTF8'), '"actor"', '"Actor"'), 'UTF8') WHERE ledger = 1 AND seq = 2`
	if err := f.execSQL(change); err == nil {
		t.Error("a record could be changed")
	}
	roster := testenv.WriteTempFile(t, "roster", strings.ReplaceAll(f.runCommand("roster", "--signed").RequireSuccess(), "\n", "\r\n"))
	f.runCommand("verify", "--roster", roster).RequireSuccess()
	f.runCommand("verify", "--key", s.RunCommand("key").RequireSuccess()).AssertFailure(1, "its key is not the one on record")

	// The tables' owner can drop the trigger, but verify detects the change.
	testenv.RequireNoError(t, f.execSQL(`DROP FUNCTION refuse_change CASCADE; `+change))
	f.runCommand("verify").AssertFailure(1, "a/1: record 2 was changed")
	testenv.RequireNoError(t, f.execSQL(`DELETE FROM records WHERE ledger = 1; DELETE FROM checkpoints WHERE ledger = 1; UPDATE ledgers SET size = 0, peaks = '' WHERE id = 1`))
	f.runCommand("verify").RequireSuccess()
	f.runCommand("verify", "--roster", roster).AssertFailure(1, "a/1: record 1 is missing")
	testenv.RequireNoError(t, f.execSQL(`DELETE FROM ledgers WHERE id = 1`))
	f.runCommand("verify").AssertFailure(1, "a/1: the whole ledger is missing")
}

func TestHubStoresForkedLedgers(t *testing.T) {
	t.Parallel()
	f := startTestFleet(t)
	s := f.startSidecar("a", testenv.DefaultPolicy)
	held := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "In both", "Hello."), testenv.ExternalRecipient)
	s.Stop()
	earlier := filepath.Join(t.TempDir(), "copy")
	testenv.RequireNoError(t, os.RemoveAll(filepath.Join(s.DataDirectory, "control")))
	testenv.RequireNoError(t, os.CopyFS(earlier, os.DirFS(s.DataDirectory)))
	s.Start()
	lost := s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Rolled away", "Hello."), testenv.InternalRecipient)
	s.WaitForState(lost, item.Sent)
	s.Stop()
	original := s.RunCommand("export").RequireSuccess()

	s.DataDirectory = earlier
	s.Start()
	f.waitForHubRecords("hub-ledger-diverged", "HUB_LEDGER_DIVERGED rollback")
	f.waitForReplication("a/2", s)
	if kept := f.runCommand("export", "a/1").RequireSuccess(); kept != original {
		t.Errorf("of the first version the hub has:\n%s", kept)
	}
	testenv.AssertContains(t, f.replicas[0].Log.String(), "alert: HUB_LEDGER_DIVERGED")
	testenv.AssertContains(t, s.Log.String(), "alert: LEDGER_VERIFICATION_FAILED")
	f.runCommand("verify").AssertFailure(1, "a/2: rollback")
	f.waitForState(lost, item.Sent)

	// The hub cosigns a forked ledger only after an operator has selected it.
	proof := filepath.Join(t.TempDir(), "proof")
	f.runCommand("prove", held, "--out", proof).RequireSuccess()
	check := []string{"verify", "--proof", proof, "--key", f.runCommand("key", "a/2").RequireSuccess()}
	testenv.RunOutseal(t, check...).RequireSuccess()
	testenv.RunOutseal(t, append(check, "--witness-key", f.runCommand("key").RequireSuccess())...).AssertFailure(1)
	if note := f.runCommand("checkpoint", "a/2").RequireSuccess(); strings.Contains(note, "outseal-hub/") {
		t.Errorf("the hub cosigned a fork:\n%s", note)
	}
	testenv.AssertContains(t, f.runCommand("deny", held).RequireSuccess(), "is denied")
	f.runCommand("retire", "a/1").RequireSuccess()
	f.checkProof(held, "a/2")
	testenv.AssertContains(t, f.runCommand("verify").RequireSuccess(), "warning: a/2")

	// A restore is not a fork, and retains its messages.
	backup := filepath.Join(t.TempDir(), "backup")
	s.RunCommand("backup", "--out", backup).RequireSuccess()
	s.Stop()
	s.DataDirectory = filepath.Join(t.TempDir(), "restored")
	s.RunCommand("restore", backup).RequireSuccess()
	s.Start()
	f.waitForReplication("a/3", s)
	testenv.AssertContains(t, f.runCommand("show", held).RequireSuccess(), "In both")
	f.waitForHubRecords("hub-ledger-diverged", "HUB_LEDGER_DIVERGED rollback")
}

func getUserName(t *testing.T) string {
	account, err := user.Current()
	testenv.RequireNoError(t, err)
	return account.Username
}
