package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/cli"
)

// CommandResult is the output and exit code of a command.
type CommandResult struct {
	t              testing.TB
	Stdout, Stderr string
	ExitCode       int
}

// RunOutseal runs a terminating command in this process.
func RunOutseal(t testing.TB, args ...string) CommandResult {
	var stdout, stderr bytes.Buffer
	code := cli.Run(t.Context(), args, strings.NewReader(""), &stdout, &stderr)
	return CommandResult{t, stdout.String(), stderr.String(), code}
}

// RequireSuccess returns the output of a command that must have succeeded.
func (r CommandResult) RequireSuccess() string {
	r.t.Helper()
	if r.ExitCode != 0 {
		r.t.Fatalf("exit %d:\n%s%s", r.ExitCode, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// AssertFailure asserts the exit code and that the output contains expectedTexts.
func (r CommandResult) AssertFailure(code int, expectedTexts ...string) {
	r.t.Helper()
	if r.ExitCode != code {
		r.t.Errorf("exit %d, expected %d:\n%s%s", r.ExitCode, code, r.Stdout, r.Stderr)
	}
	AssertContains(r.t, r.Stdout+r.Stderr, expectedTexts...)
}

// NewOutsealProcess prepares a command to run in a separate process.
func NewOutsealProcess(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), RunMainVariable+"=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	return cmd
}
