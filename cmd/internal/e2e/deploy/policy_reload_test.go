package deploy

import (
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/ledger/chain"
)

func TestPolicyReloadRejectsInvalidFile(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	first := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "One", "One."), testenv.ExternalRecipient)
	s.RunCommand("withdraw", first).RequireSuccess()
	watching := testenv.DefaultPolicy + "observe: [new-recipient]\n"
	testenv.AssertContains(t, s.RunCommand("policy", "replay", testenv.WriteTempFile(t, "draft.yaml", watching)).RequireSuccess(), first, "1 of 1 message")

	testenv.RequireNoError(t, os.WriteFile(s.PolicyFile, []byte(watching), 0o600))
	testenv.WaitUntil(t, "the policy is applied", func() bool { return len(s.ListRecords("--type", "POLICY_APPLIED")) == 2 })
	testenv.RequireNoError(t, os.WriteFile(s.PolicyFile, []byte("observe: [nothing]"), 0o600))
	testenv.WaitUntil(t, "the policy is rejected", func() bool { return len(s.ListRecords("--type", "POLICY_REJECTED")) == 1 })
	second := s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.ExternalRecipient, "Two", "Two."), testenv.ExternalRecipient)
	if r := s.ListRecords("--message-id", second)[0]; r.Policy != chain.Sum([]byte(watching)) || len(r.ObservedRules) != 1 {
		t.Errorf("the record is %+v", r)
	}
	testenv.AssertContains(t, s.RunCommand("policy", "observed").RequireSuccess(), second, "new-recipient: 1")
}

func TestEmptyPolicyFileKeepsCurrentSettings(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy+testenv.DenyAllRule)
	for index, source := range []string{"", "# generated\n---\n"} {
		testenv.RequireNoError(t, os.WriteFile(s.PolicyFile, []byte(source), 0o600))
		testenv.WaitUntil(t, "the file is read", func() bool { return len(s.ListRecords("--type", "POLICY_APPLIED,POLICY_REJECTED")) == index+2 })
		if appliedCount := len(s.ListRecords("--type", "POLICY_APPLIED")); appliedCount != 1 {
			t.Fatalf("the policy %q was applied", source)
		}
		testenv.AssertContains(t, s.SendMail(testenv.BuildMail(testenv.InternalRecipient, "Note", source), testenv.InternalRecipient), "deny-all")
	}
	s.Stop()
	testenv.RunOutseal(t, s.BuildServeArgs()...).AssertFailure(2, "the policy file is empty")

	testenv.RequireNoError(t, os.WriteFile(s.PolicyFile, []byte("{}\n"), 0o600))
	s.Start()
	s.RunCommand("verify").RequireSuccess()
}

func TestPartiallyWrittenPolicyIsNotApplied(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports an open writer")
	}
	t.Parallel()
	s := testenv.NewServer(t, "")
	// generatePolicy writes a valid prefix now, and the rule after delay.
	generatePolicy := func(prefix string, delay time.Duration) chain.Digest {
		writer, err := os.Create(s.PolicyFile)
		testenv.RequireNoError(t, err)
		_, err = writer.WriteString(prefix)
		testenv.RequireNoError(t, err)
		time.AfterFunc(delay, func() {
			_, _ = writer.WriteString(testenv.DenyAllRule) // A write error causes a digest mismatch.
			_ = writer.Close()
		})
		return chain.Sum([]byte(prefix + testenv.DenyAllRule))
	}
	atStart := generatePolicy(testenv.DefaultPolicy, 3*time.Second)
	s.Start()
	if applied := s.ListRecords("--type", "POLICY_APPLIED")[0].Policy; applied != atStart {
		t.Error("a prefix was applied at start")
	}
	atReload := generatePolicy(testenv.DefaultPolicy+"# second version\n", 2*time.Second)
	s.WaitForRecords(2, "POLICY_APPLIED")
	if applied := s.ListRecords("--type", "POLICY_APPLIED")[1].Policy; applied != atReload {
		t.Error("a prefix was applied at reload")
	}
}
