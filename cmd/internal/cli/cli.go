// Package cli implements the outseal command line: each command parses its
// flags, calls a service and prints the result.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/outseal/outseal/cmd/internal/app"
	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/policy/strictyaml"
)

// Exit codes.
const (
	ExitFailure = 1
	ExitUsage   = 2
)

// errReported is returned by a command that has already printed its failure.
var errReported = errors.New("reported")

// exitError is an error with a specific exit code.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

// usageError is an error in the command-line arguments.
type usageError struct{ error }

func newUsageError(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// commandEnv holds a command's context, parsed arguments and standard streams.
type commandEnv struct {
	ctx          context.Context
	parseContext *kong.Context
	stdin        io.Reader
	stdout       io.Writer
	stderr       io.Writer
}

// Main runs the command in os.Args and exits with its code.
func Main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal terminates the process immediately.
	context.AfterFunc(ctx, stop)
	args := os.Args[1:]
	if filepath.Base(os.Args[0]) == "sendmail" {
		args = append([]string{"sendmail"}, args...)
	}
	os.Exit(Run(ctx, args, os.Stdin, os.Stdout, os.Stderr))
}

// Run runs the command in args, which excludes the program name, and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	e := &commandEnv{ctx: ctx, stdin: stdin, stdout: stdout, stderr: stderr}
	parser := kong.Must(new(rootCommand),
		kong.Name("outseal"),
		kong.Description("Outseal is an AI agent's SMTP relay and HTTP proxy. It reads every outbound message, "+
			"holds risky mail for a person, and records each step in a ledger that anyone can verify.\n\nNew here? Run `outseal demo`."),
		kong.DefaultEnvars(config.EnvPrefix),
		kong.PostBuild(unbindCommandVariables),
		config.HomePathMapper,
		kong.Writers(e.stdout, e.stderr),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
	)
	if len(args) == 0 || args[0] == "help" {
		args = append(args[min(1, len(args)):], "--help")
	}
	var err error
	if e.parseContext, err = parser.Parse(args); err != nil {
		err = newUsageError("%w\nhint: add --help to see the commands and flags", err)
	} else {
		err = e.parseContext.Run(e)
	}
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprint(e.stderr, terminal.EscapeBlock("", "outseal: "+err.Error()))
	}
	if coded, ok := errors.AsType[exitError](err); ok {
		return coded.code
	}
	if errors.As(err, new(usageError)) || errors.As(err, new(config.Error)) || errors.As(err, new(*strictyaml.Error)) {
		return ExitUsage
	}
	return ExitFailure
}

// getOperator returns the current Unix user and groups as a reviewer.
func getOperator() egress.Reviewer {
	reviewer := egress.Reviewer{Name: "uid-" + strconv.Itoa(os.Getuid()), Source: "command line"}
	// A container often has no entry for its user.
	account, err := user.LookupId(strconv.Itoa(os.Getuid()))
	if err != nil {
		return reviewer
	}
	reviewer.Name = account.Username
	ids, _ := account.GroupIds()
	for _, id := range ids {
		if group, err := user.LookupGroupId(id); err == nil {
			reviewer.Groups = append(reviewer.Groups, group.Name)
		}
	}
	return reviewer
}

type versionCommand struct{ jsonFlag }

func (c *versionCommand) Run(e *commandEnv) error {
	return printResult(e, c.jsonFlag, map[string]string{"version": app.Version()}, "outseal "+app.Version())
}
