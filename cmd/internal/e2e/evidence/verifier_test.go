//go:build integration

package evidence

import (
	"encoding/json"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/proof"
)

func runJavaScriptVerifier(t *testing.T, args ...string) string {
	out, err := exec.Command("node", append([]string{"testdata/verify.mjs"}, args...)...).CombinedOutput()
	if err != nil && !strings.Contains(string(out), "FAILED: ") {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

func TestJavaScriptVerifier(t *testing.T) {
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	key, id := getPublicKey(s), s.SendMailExpectingStatus("held", "From: "+testenv.AgentAddress+"\r\nTo: "+testenv.ExternalRecipient+"\r\n\r\nNo Message-ID\r\n", testenv.ExternalRecipient)
	approveWithPasskey(s, id, es256, "zoë", "zoë")
	for _, algorithm := range []int{edDSA, rs256} {
		id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, strconv.Itoa(algorithm), "Hello"), testenv.ExternalRecipient)
		approveWithPasskey(s, id, algorithm, "bo", "bo")
		testenv.AssertContains(t, runJavaScriptVerifier(t, "proof", key, writeProofFile(s, id)), "signed by user:bo\nok")
	}
	s.RunCommand("rotate-key").RequireSuccess()
	checkpoint, export, whole := testenv.WriteTempFile(t, "checkpoint", s.RunCommand("checkpoint").RequireSuccess()), s.RunCommand("export").RequireSuccess(), writeProofFile(s, id)
	s.RunCommand("erase", "--message", id).RequireSuccess()
	testenv.AssertContains(t, runJavaScriptVerifier(t, "proof", key, whole), "signed by user:zoë\nok")
	testenv.AssertContains(t, runJavaScriptVerifier(t, "proof", key, writeProofFile(s, id)), "ok\n")
	testenv.AssertContains(t, runJavaScriptVerifier(t, "proof", getPublicKey(testenv.StartServer(t, "")), whole), "FAILED: signature")
	for expected, lines := range map[string]string{
		"ok\n":         export,
		"FAILED: link": strings.Replace(export, "APPROVED", "DENIED", 1),
		"FAILED: root": export[:strings.LastIndexByte(strings.TrimSpace(export), '\n')+1],
	} {
		testenv.AssertContains(t, runJavaScriptVerifier(t, "export", key, testenv.WriteTempFile(t, "export", lines), checkpoint), expected)
	}

	file, err := os.ReadFile(whole)
	testenv.RequireNoError(t, err)
	payload := s.ListRecords("--type", "MESSAGE_HELD")[0].PayloadSHA256
	for expected, change := range map[string]func(*proof.Proof){
		"inclusion":         func(p *proof.Proof) { p.Records[1].Line = strings.ReplaceAll(p.Records[1].Line, "zoë", "bo") },
		"order":             func(p *proof.Proof) { p.Records = p.Records[1:] },
		"another message":   func(p *proof.Proof) { p.Message[15]++ },
		"content":           func(p *proof.Proof) { p.Content[payload][0] ^= 1 },
		"missing content":   func(p *proof.Proof) { delete(p.Content, payload) },
		"extra content":     func(p *proof.Proof) { p.Content[chain.Sum(file)] = file },
		"passkey enrolment": func(p *proof.Proof) { p.Enrolments = nil },
	} {
		p, err := proof.Parse(file)
		testenv.RequireNoError(t, err)
		change(p)
		forged, err := json.Marshal(p)
		testenv.RequireNoError(t, err)
		path := testenv.WriteTempFile(t, "forged.json", string(forged))
		testenv.AssertContains(t, runJavaScriptVerifier(t, "proof", key, path), "FAILED: "+expected)
		testenv.RunOutseal(t, "verify", "--proof", path, "--key", key).AssertFailure(1, "FAILED")
	}
}
