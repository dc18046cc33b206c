package evidence

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/audit"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/proof"
)

func getPublicKey(s *testenv.Server) string {
	return strings.TrimSpace(s.RunCommand("key").RequireSuccess())
}

func writeProofFile(s *testenv.Server, id string) string {
	path := filepath.Join(s.T.TempDir(), "proof.json")
	s.RunCommand("prove", id, "--out", path).RequireSuccess()
	return path
}

func TestProofVerifiesSingleMessageTimeline(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	other := s.SendMailAndWait("Other", "unrelated")
	id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Offer", "Hello"), testenv.ExternalRecipient)
	s.RunCommand("approve", id, "--note", "checked by phone").RequireSuccess()
	s.WaitForState(id, item.Sent)
	path, key := writeProofFile(s, id), getPublicKey(s)
	testenv.AssertContains(t, testenv.RunOutseal(t, "verify", "--proof", path, "--key", key).RequireSuccess(),
		testenv.ExternalRecipient, "Offer", "new-recipient", "approved it", "the name is Outseal's word", "checked by phone", "The upstream accepted it", "250")
	file, err := os.ReadFile(path)
	testenv.RequireNoError(t, err)
	if bytes.Contains(file, []byte(other)) {
		t.Error("the proof names another message")
	}
	testenv.RunOutseal(t, "verify", "--proof", path, "--key", getPublicKey(testenv.StartServer(t, ""))).AssertFailure(1, "not signed by this key")
	testenv.RunOutseal(t, "verify", "--proof", path, "--key", key, "--anchor", t.TempDir()).AssertFailure(2, "its own checkpoint")
	testenv.RunOutseal(t, "verify", "--from-archive", t.TempDir(), "--key", key, "--witness-key", key).AssertFailure(2, "needs a --checkpoint")
	payload := s.GetMessage(id).PayloadSHA256
	for expected, change := range map[string]func(*proof.Proof){
		"is not in the ledger": func(p *proof.Proof) { p.Records[1].Line = strings.Replace(p.Records[1].Line, "user:", "user:x", 1) },
		"was changed":          func(p *proof.Proof) { p.Content[payload][0] ^= 1 },
		"lacks content":        func(p *proof.Proof) { delete(p.Content, payload) },
		"first record":         func(p *proof.Proof) { p.Records = p.Records[1:] },
	} {
		p, err := proof.Parse(file)
		testenv.RequireNoError(t, err)
		change(p)
		forged, err := json.Marshal(p)
		testenv.RequireNoError(t, err)
		testenv.RunOutseal(t, "verify", "--proof", testenv.WriteTempFile(t, "forged.json", string(forged)), "--key", key).AssertFailure(1, expected)
	}
}

func TestFindFiltersMessages(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	first := s.SendMailAndWait("=1+1", "Plans")
	d := s.GetMessage(first)
	reply := s.SendMailAndWait("Re", "More", "In-Reply-To: <"+d.RFCMessageID+">")
	held := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Offer", "Hello"), testenv.ExternalRecipient)
	raw := "Received: from a\r\n\tby b\r\n" + s.RunCommand("show", first, "--raw").RequireSuccess()
	saved := testenv.WriteTempFile(t, "a.eml", "\uFEFF"+strings.ReplaceAll(raw, "\r\n", "\n"))
	for query, expected := range map[string][]string{
		"--to " + strings.ToUpper(testenv.ExternalRecipient): {held}, "--domain corp.example": {reply, first}, "--rule new-recipient": {held},
		"--thread " + d.Thread.String(): {reply, first}, "--digest " + d.PayloadSHA256.String(): {first}, saved: {first},
		"--agent default --since 1h --limit 2": {held, reply}, "--until 1h": nil, "--agent other": nil,
		"--domain corp.example --rule new-recipient": nil,
	} {
		var actual []string
		for _, found := range testenv.DecodeJSONLines[audit.SearchResult](t, s.RunCommand(append([]string{"find", "--json"}, strings.Fields(query)...)...).RequireSuccess()) {
			actual = append(actual, found.ID.String())
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("find %s: got %v, expected %v", query, actual, expected)
		}
	}
	testenv.AssertContains(t, s.RunCommand("find", saved).RequireSuccess(), "exactly the bytes")
	testenv.AssertContains(t, s.RunCommand("find", testenv.WriteTempFile(t, "b.eml", strings.Replace(raw, "Plans", "Lies", 1))).RequireSuccess(), "SAYS SOMETHING ELSE")
	testenv.AssertContains(t, s.RunCommand("find", testenv.WriteTempFile(t, "d.eml", "Subject: Lies\r\n"+raw)).RequireSuccess(), "SAYS SOMETHING ELSE")
	s.RunCommand("find", testenv.WriteTempFile(t, "c.eml", testenv.BuildMail(testenv.InternalRecipient, "Forged", "x"))).AssertFailure(1, "no message")
	testenv.AssertContains(t, s.RunCommand("find", "--csv").RequireSuccess(), ",'=1+1,")
}

func TestEraseByAddress(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	name, body, keep := strings.ToLower(rand.Text()), rand.Text(), rand.Text()
	address := name + "@client.example"
	s.SendMailAndWait("Unrelated", keep)
	named := s.SendMailAndWait("About", "ask "+address+"\r\n"+strings.Repeat("padding\r\n", 30_000))
	id := s.SendMailExpectingStatus("held", testenv.BuildMail(address, "Offer", body+"\r\n"+testenv.GenerateFiller(100<<10)), address)
	hold := testenv.IDPattern.FindString(s.RunCommand("legal-hold", "place", "--message", named).RequireSuccess())
	s.RunCommand("erase", "--address", address).AssertFailure(1, "the message is held", "legal hold "+hold)
	s.RunCommand("legal-hold", "lift", hold).RequireSuccess()
	s.RunCommand("approve", id, "--trust", address).RequireSuccess()
	s.WaitForState(id, item.Sent)
	testenv.AssertContains(t, s.RunCommand("erase", "--address", address, "--dry-run").RequireSuccess(), id, named)
	if !directoryContainsText(t, s.DataDirectory, name) || !directoryContainsText(t, s.DataDirectory, body) {
		t.Fatal("content is gone before it was erased")
	}
	testenv.AssertContains(t, s.RunCommand("erase", "--address", strings.ToUpper(address)).RequireSuccess(), id, named)
	if directoryContainsText(t, s.DataDirectory, name) || directoryContainsText(t, s.DataDirectory, body) || !directoryContainsText(t, s.DataDirectory, keep) {
		t.Error("the wrong content is on the disk")
	}
	testenv.AssertContains(t, s.RunCommand("find", "--to", address).RequireSuccess(), "No message")
	testenv.AssertContains(t, testenv.RunOutseal(t, "verify", "--proof", writeProofFile(s, id), "--key", getPublicKey(s)).RequireSuccess(), "erased its content")
	s.Kill()
	s.Start()
	s.RunCommand("verify").RequireSuccess()
	s.SendMailExpectingStatus("held", testenv.BuildMail(address, "Again", "no longer trusted"), address)
}

func TestOriginalKeyVerifiesAfterRotation(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	id, first := s.SendMailAndWait("One", "x"), getPublicKey(s)
	oldProof, oldCheckpoint := writeProofFile(s, id), testenv.WriteTempFile(t, "old", s.RunCommand("checkpoint").RequireSuccess())
	s.RunCommand("rotate-key").RequireSuccess()
	s.Stop()
	newest := strings.TrimSpace(s.RunCommand("rotate-key").RequireSuccess())
	checkpoint, export := testenv.WriteTempFile(t, "new", s.RunCommand("checkpoint").RequireSuccess()), testenv.WriteTempFile(t, "export", s.RunCommand("export").RequireSuccess())
	for _, key := range []string{first, newest} {
		testenv.RunOutseal(t, "verify", "--export", export, "--checkpoint", oldCheckpoint, "--checkpoint", checkpoint, "--key", key).RequireSuccess()
		testenv.RunOutseal(t, "verify", "--proof", writeProofFile(s, id), "--key", key).RequireSuccess()
		s.RunCommand("verify", "--key", key, "--checkpoint", oldCheckpoint).RequireSuccess()
	}
	testenv.RunOutseal(t, "verify", "--proof", oldProof, "--key", first).RequireSuccess()
	testenv.RunOutseal(t, "verify", "--proof", oldProof, "--key", newest).AssertFailure(1)
	s.RunCommand("verify", "--key", getPublicKey(testenv.StartServer(t, ""))).AssertFailure(1, "does not sign with the given key")
	if n := len(s.ListRecords("--type", "KEY_ROTATED")); n != 2 {
		t.Errorf("%d rotations are recorded", n)
	}
}

func TestRollbackIsRejectedAndRestoreAccepted(t *testing.T) {
	t.Parallel()
	anchors, backup := t.TempDir(), filepath.Join(t.TempDir(), "backup.tar")
	s := testenv.StartServer(t, testenv.DefaultPolicy, "--anchor", anchors)
	key, id := getPublicKey(s), s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Offer", strings.Repeat("padding\r\n", 30_000)), testenv.ExternalRecipient)
	s.RunCommand("authorize", testenv.WriteTempFile(t, "a.eml", testenv.BuildMail(testenv.InternalRecipient, "Later", "x")), "--from", testenv.AgentAddress, "--to", testenv.InternalRecipient).RequireSuccess()
	s.RunCommand("backup", "--out", backup).RequireSuccess()
	s.Stop()
	testenv.AssertContains(t, s.Log.String(), "msg=checkpoint")
	testenv.AssertContains(t, s.RunCommand("verify").RequireSuccess(), "0 records not yet anchored")
	copied := filepath.Join(t.TempDir(), "copy")
	testenv.RequireNoError(t, os.CopyFS(copied, os.DirFS(s.DataDirectory)))
	s.Start()
	s.RunCommand("approve", id).RequireSuccess()
	s.WaitForState(id, item.Sent)
	s.Stop()

	s.DataDirectory = copied
	testenv.RunOutseal(t, s.BuildServeArgs()...).AssertFailure(1, "rolled back")
	s.RunCommand("verify").AssertFailure(1, "is missing")
	s.RunCommand("restore", backup).AssertFailure(1, "not empty")

	s.DataDirectory = t.TempDir()
	whole, err := os.ReadFile(backup)
	testenv.RequireNoError(t, err)
	s.RunCommand("restore", testenv.WriteTempFile(t, "cut.tar", string(whole[:len(whole)/2]))).AssertFailure(1, "truncated")
	testenv.AssertContains(t, s.RunCommand("restore", backup).RequireSuccess(), "1 message", "1 open authorization")
	s.Start()
	s.WaitForState(id, item.Unknown)
	s.SendMailAndWait("After", "not held for the voided authorization")
	s.SMTPUpstream.WaitForMails(2)
	s.RunCommand("verify", "--key", key).AssertFailure(1, "had anchored", getPublicKey(s))
	testenv.AssertContains(t, s.RunCommand("verify", "--key", getPublicKey(s)).RequireSuccess(), "warning: the ledger was restored")
	testenv.AssertContains(t, s.RunCommand("verify").RequireSuccess(), "warning: the ledger was restored")
}

func TestBackupFollowsSymlinks(t *testing.T) {
	t.Parallel()
	s, backup := testenv.StartServer(t, testenv.DefaultPolicy), filepath.Join(t.TempDir(), "backup.tar")
	s.SendMailAndWait("Large", strings.Repeat("padding\r\n", 30_000))
	s.Stop()
	volume := filepath.Join(t.TempDir(), "content")
	testenv.RequireNoError(t, os.Rename(filepath.Join(s.DataDirectory, "content"), volume))
	testenv.RequireNoError(t, os.Symlink(volume, filepath.Join(s.DataDirectory, "content")))
	s.RunCommand("backup", "--out", backup).RequireSuccess()
	s.DataDirectory = t.TempDir()
	s.RunCommand("restore", backup).RequireSuccess()
	s.RunCommand("verify").RequireSuccess()
}

func TestAnchorOutageIsRecordedAndRecovered(t *testing.T) {
	t.Parallel()
	archivePath := testenv.WriteTempFile(t, "archive", "a file where the directory should be")
	s := testenv.StartServer(t, testenv.DefaultPolicy, "--archive", archivePath, "--anchor-interval", "20ms", "--verify-interval", "50ms")
	recorded := func(kind string) {
		testenv.WaitUntil(t, kind, func() bool { return len(s.ListRecords("--type", kind)) > 0 })
	}
	recorded("ANCHOR_DOWN")
	recorded("LEDGER_VERIFICATION_FAILED")
	s.SendMailAndWait("During", "mail goes on")
	s.RunCommand("erase", "--message", s.SendMailAndWait("Erased", "before it was archived")).RequireSuccess()
	testenv.RequireNoError(t, os.Remove(archivePath))
	recorded("ANCHOR_UP")
	recorded("LEDGER_VERIFIED")
	key := getPublicKey(s)
	s.Stop()
	report := testenv.DecodeJSONLines[audit.Report](t, testenv.RunOutseal(t, "verify", "--from-archive", archivePath, "--key", key, "--json").RequireSuccess())[0]
	if report.RecordCount != uint64(len(s.ListRecords())) || report.UnanchoredCount != 0 || report.VerifiedBlobCount == 0 || report.ErasedBlobCount == 0 {
		t.Errorf("%+v", report)
	}
	segments, err := filepath.Glob(filepath.Join(archivePath, "outseal/*/segments/*/*/*"))
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, os.Remove(segments[0]))
	testenv.RunOutseal(t, "verify", "--from-archive", archivePath, "--key", key).AssertFailure(1, "record 1 is missing")
}

func TestProofReportsAddedHeader(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	id := s.SendMailExpectingStatus("queued", "From: "+testenv.AgentAddress+"\r\nTo: "+testenv.InternalRecipient+"\r\n\r\nNo Message-ID.\r\n", testenv.InternalRecipient)
	s.WaitForState(id, item.Sent)
	report := testenv.RunOutseal(t, "verify", "--proof", writeProofFile(s, id), "--key", getPublicKey(s)).RequireSuccess()
	testenv.AssertContains(t, report, "missing Message-ID", chain.Sum(s.SMTPUpstream.WaitForMails(1)[0].Data).String())
}
