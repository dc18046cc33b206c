package provenance

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/runs"
)

// runAgentScript runs script under `outseal run`, with this binary as $0 and the data directory as $1.
func runAgentScript(s *testenv.Server, script string, flags ...string) string {
	args := append(append([]string{"run", "--data", s.DataDirectory}, flags...), "--", "sh", "-c", script, os.Args[0], s.DataDirectory)
	wrapper := testenv.NewOutsealProcess(args...)
	wrapper.Dir, wrapper.Env = "/", append(wrapper.Env, "PROVIDER_KEY=provider-secret", "OUTSEAL_FROM="+testenv.AgentAddress)
	output, _ := wrapper.CombinedOutput() // Tests check the output.
	return string(output)
}

func requireLatestIsolation(s *testenv.Server, expected runs.Isolation) {
	s.T.Helper()
	review := testenv.DecodeJSONLines[runs.RunReport](s.T, s.RunCommand("runs", "--json").RequireSuccess())[0]
	if review.Isolation != expected || review.Inputs.Isolation != expected {
		s.T.Errorf("isolation is %q, expected %q", review.Isolation, expected)
	}
	testenv.AssertContains(s.T, s.RunCommand("runs", "--limit", "1").RequireSuccess(), string(expected))
}

func TestAgentCannotApproveItsOwnMail(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	runAgentScript(s, `printf 'Subject: Refund\n\nWe will refund $9,000.\n' | "$0" sendmail `+testenv.ExternalRecipient)
	id := testenv.IDPattern.FindString(s.RunCommand("holds", "--json").RequireSuccess())
	if id == "" {
		t.Fatal("sendmail did not submit from inside the sandbox")
	}
	approve := `"$0" approve --data "$1" ` + id + `; echo "status $?"`
	testenv.AssertContains(t, runAgentScript(s, approve), "status 1")
	testenv.AssertContains(t, s.RunCommand("holds", "--json").RequireSuccess(), id)
	requireLatestIsolation(s, runs.IsolationSandbox)

	testenv.AssertContains(t, runAgentScript(s, approve, "--no-sandbox"), "status 0")
	requireLatestIsolation(s, runs.IsolationNone)
}

func TestRunRefusesWithoutIsolation(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	wrapper := testenv.NewOutsealProcess("run", "--data", s.DataDirectory, "--", "true")
	// The limit applies only inside the new user namespace.
	const script = `echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"`
	restricted := exec.Command("unshare", append([]string{"-Ur", "sh", "-c", script, "sh"}, wrapper.Args...)...)
	restricted.Env = wrapper.Env
	output, err := restricted.CombinedOutput()
	testenv.AssertContains(t, string(output), "cannot be isolated", "--user", "--no-sandbox")
	if err == nil || strings.TrimSpace(s.RunCommand("runs", "--json").RequireSuccess()) != "" {
		t.Errorf("the agent was started: %s", output)
	}
	if os.Geteuid() == 0 {
		testenv.AssertContains(t, runAgentScript(s, "true", "--user", "root"), "--user can read")
		runAgentScript(s, "true", "--user", "nobody")
		requireLatestIsolation(s, runs.IsolationUser)
	}
}
