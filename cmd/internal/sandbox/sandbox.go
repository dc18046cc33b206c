// Package sandbox runs a command as the calling user, without access to
// Outseal's files and processes. It needs no privileges.
package sandbox

import (
	"os"
	"os/exec"
	"syscall"
)

// Spec lists what the command is isolated from. Every path is absolute.
type Spec struct {
	// HiddenPaths cannot be read, written, connected to or replaced.
	HiddenPaths []string `json:"hidden"`
	// ReadOnlyPaths cannot be written or replaced.
	ReadOnlyPaths []string `json:"read_only"`
}

// Process is a started command.
type Process interface {
	Signal(os.Signal) error
	// Wait blocks until the command has exited.
	Wait() syscall.WaitStatus
}

// StartUnconfined starts cmd without a sandbox.
func StartUnconfined(cmd *exec.Cmd) (Process, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return childProcess{cmd}, nil
}

type childProcess struct{ cmd *exec.Cmd }

func (p childProcess) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

func (p childProcess) Wait() syscall.WaitStatus {
	_ = p.cmd.Wait() // ProcessState has the result.
	status, _ := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	return status
}
