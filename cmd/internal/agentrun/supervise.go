package agentrun

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/outseal/outseal/egress/runs"
)

// Exit codes that follow the shell's convention.
const (
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignalled = 128
)

// SuperviseProcess starts agent in the sandbox of account, forwards signals to it and waits for it to exit.
func SuperviseProcess(agent *exec.Cmd, account Account) (runs.Outcome, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGQUIT, syscall.SIGTERM)
	// Under nohup the agent must also ignore SIGHUP.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	defer signal.Stop(signals)
	process, err := account.startProcess(agent)
	if err != nil {
		code := exitCannotRun
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
			code = exitNotFound
		}
		return runs.Outcome{Reason: "did not start: " + err.Error(), ExitCode: &code}, err
	}
	ended := make(chan syscall.WaitStatus, 1)
	go func() { ended <- process.Wait() }()
	for {
		select {
		case sig := <-signals:
			// The terminal delivers SIGINT and SIGQUIT directly to a foreground agent.
			if sig != os.Interrupt && sig != syscall.SIGQUIT || !isInForeground() {
				_ = process.Signal(sig) // The process may have exited.
			}
		case status := <-ended:
			code := status.ExitStatus()
			reason := fmt.Sprint("exit ", code)
			if status.Signaled() {
				code, reason = exitSignalled+int(status.Signal()), "signal: "+status.Signal().String()
			}
			return runs.Outcome{Reason: reason, ExitCode: &code}, nil
		}
	}
}

func isInForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	group, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}
