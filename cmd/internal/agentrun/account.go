// Package agentrun isolates, supervises and describes the agent process of `outseal run`.
package agentrun

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/outseal/outseal/cmd/internal/app"
	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/cmd/internal/control"
	"github.com/outseal/outseal/cmd/internal/sandbox"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/runs"
)

// Account is the user, environment and sandbox of an agent process.
type Account struct {
	// credential is nil for this process's own user.
	credential  *syscall.Credential
	environment []string
	// sandboxSpec is nil if the agent runs without a sandbox.
	sandboxSpec *sandbox.Spec
}

// NewAccount returns the account of u, or of this process if u is nil. It omits the OUTSEAL_*
// variables that are not in keptVariables, because they may hold the upstream's password.
func NewAccount(u *user.User, keptVariables []string) (Account, error) {
	a := Account{environment: slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, config.EnvPrefix+"_") && !slices.Contains(keptVariables, name)
	})}
	if u == nil {
		return a, nil
	}
	if os.Geteuid() != 0 {
		return a, errors.New("only root can run an agent as another user")
	}
	groups, err := u.GroupIds()
	a.credential = &syscall.Credential{Uid: parseNumericID(u.Uid), Gid: parseNumericID(u.Gid)}
	for _, group := range groups {
		a.credential.Groups = append(a.credential.Groups, parseNumericID(group))
	}
	a.environment = append(a.environment, "HOME="+u.HomeDir, "USER="+u.Username, "LOGNAME="+u.Username)
	return a, err
}

func parseNumericID(text string) uint32 {
	id, _ := strconv.ParseUint(text, 10, 32) // On Unix every user and group ID is numeric.
	return uint32(id)
}

// NewCommand returns a command that runs args as a, with additional variables.
func (a Account) NewCommand(ctx context.Context, args []string, variables ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env, cmd.SysProcAttr = slices.Concat(a.environment, variables), &syscall.SysProcAttr{Credential: a.credential}
	return cmd
}

// startProcess starts a command that a.NewCommand returned.
func (a Account) startProcess(cmd *exec.Cmd) (sandbox.Process, error) {
	if a.sandboxSpec == nil {
		return sandbox.StartUnconfined(cmd)
	}
	return sandbox.Start(*a.sandboxSpec, cmd)
}

// IsolateAccount removes secret variables from account and sets its sandbox.
// It fails if the agent would not be isolated, unless noSandbox is true.
func IsolateAccount(ctx context.Context, account *Account, settings *config.Config, dataDirectory string, noSandbox bool) (runs.Isolation, error) {
	server, err := admin.GetProtectedResources.Call(ctx, control.Client{Dir: dataDirectory}, admin.None{})
	if err != nil {
		return "", err
	}
	local := app.ListProtectedResources(settings)
	secretNames := slices.Concat(server.EnvVarNames, local.EnvVarNames)
	account.environment = slices.DeleteFunc(account.environment, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(secretNames, name)
	})
	spec := sandbox.Spec{HiddenPaths: slices.Concat(server.HiddenPaths, local.HiddenPaths), ReadOnlyPaths: slices.Concat(server.ReadOnlyPaths, local.ReadOnlyPaths)}
	if account.credential != nil {
		if err = checkUserAccess(ctx, *account, spec, dataDirectory); err == nil {
			return runs.IsolationUser, nil
		}
	} else if !noSandbox {
		if err = sandbox.Check(spec); err == nil {
			account.sandboxSpec = &spec
			return runs.IsolationSandbox, nil
		}
	}
	if noSandbox {
		return runs.IsolationNone, nil
	}
	return "", fmt.Errorf("the agent cannot be isolated from Outseal: %w\n"+
		"hint: as root, give --user NAME to run it as a user without access to Outseal's files\n"+
		"hint: give --no-sandbox to run it without isolation, so that it can approve its own mail", err)
}

// checkUserAccess fails if account can reach the control socket, read a secret file or write a protected path.
func checkUserAccess(ctx context.Context, account Account, spec sandbox.Spec, dataDirectory string) error {
	unreadable := []string{filepath.Join(dataDirectory, "control")}
	for _, path := range spec.HiddenPaths {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			unreadable = append(unreadable, path)
		}
	}
	const script = `operator=$1; shift; for path; do if [ "$operator" "$path" ]; then printf %s "$path"; break; fi; done`
	for _, check := range []struct {
		testOperator, verb string
		paths              []string
	}{{"-r", "read", unreadable}, {"-w", "write", spec.ReadOnlyPaths}} {
		path, err := account.NewCommand(ctx, append([]string{"/bin/sh", "-c", script, "sh", check.testOperator}, check.paths...)).Output()
		if err != nil {
			return fmt.Errorf("checking the access of --user: %w", err)
		}
		if len(path) > 0 {
			return fmt.Errorf("--user can %s %s", check.verb, path)
		}
	}
	return nil
}
