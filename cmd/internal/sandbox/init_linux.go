package sandbox

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// initProcessName is argv[0] of this program when it is PID 1 of a sandbox.
const initProcessName = "outseal-sandbox-init"

// The check is here, not in main, so that every binary that can call Start can be its init process.
func init() {
	if len(os.Args) == 2 && os.Args[0] == initProcessName && os.Getpid() == 1 {
		if descriptor, err := strconv.Atoi(os.Args[1]); err == nil {
			runInit(os.NewFile(uintptr(descriptor), "wrapper"))
			os.Exit(0)
		}
		os.Exit(1)
	}
}

// runInit starts the command and reaps processes until it exits. When PID 1 exits, the kernel kills the other processes. A
// failed write to socket means that the wrapper has exited, which forwardSignals handles.
func runInit(socket *os.File) {
	// The wrapper forwards these signals. The command would inherit SIG_IGN, but does not inherit a handler.
	for _, number := range []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP} {
		if !signal.Ignored(number) {
			signal.Notify(make(chan os.Signal, 1), number)
		}
	}
	unix.CloseOnExec(int(socket.Fd()))
	encoder, decoder := gob.NewEncoder(socket), gob.NewDecoder(socket)
	var request startRequest
	if decoder.Decode(&request) != nil {
		return
	}
	pid, reply := startCommand(request)
	_ = encoder.Encode(reply)
	if pid == 0 {
		return
	}
	go forwardSignals(pid, encoder, decoder)
	for {
		var status syscall.WaitStatus
		reaped, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil)
		switch {
		case err != nil && !errors.Is(err, unix.EINTR):
			os.Exit(1)
		case reaped != pid:
		case !status.Stopped():
			_ = encoder.Encode(statusReport{Status: status})
			return
		case status.StopSignal() == unix.SIGTSTP:
			_ = encoder.Encode(statusReport{Status: status})
		}
	}
}

// startCommand returns a pid of 0 if no command was started.
func startCommand(request startRequest) (pid int, reply startReply) {
	if err := setUpNamespaces(request); err != nil {
		return 0, startReply{SetupError: err.Error()}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The restrictions are per thread and inherited by the command. The locked thread exits with this goroutine.
		runtime.LockOSThread()
		if err := restrictThread(); err != nil {
			reply.SetupError = err.Error()
		} else if request.Path != "" {
			pid, err = syscall.ForkExec(request.Path, request.Args, &syscall.ProcAttr{Env: request.Env, Files: []uintptr{0, 1, 2}})
			if err != nil && !errors.As(err, &reply.ExecErrno) {
				reply.SetupError = err.Error()
			}
		}
	}()
	<-done
	return pid, reply
}

// setUpNamespaces performs the setup steps that require initCapabilities.
func setUpNamespaces(request startRequest) error {
	// The command has this process's uid, and must not use its capabilities through ptrace or /proc/1.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("PR_SET_DUMPABLE: %w", err)
	}
	if err := setUpMounts(request.Spec); err != nil {
		return err
	}
	// The working directory and inherited directory descriptors refer to the file tree without the new mounts.
	if err := os.Chdir(request.Directory); err != nil {
		return err
	}
	descriptors, err := os.ReadDir("/proc/self/fd")
	for _, entry := range descriptors {
		var stat unix.Stat_t
		if descriptor, _ := strconv.Atoi(entry.Name()); unix.Fstat(descriptor, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			if descriptor <= unix.Stderr {
				return fmt.Errorf("file descriptor %d is a directory", descriptor)
			}
			unix.CloseOnExec(descriptor)
		}
	}
	return err
}

// forwardSignals terminates the sandbox if the wrapper exits, since no process would record the run.
func forwardSignals(pid int, encoder *gob.Encoder, decoder *gob.Decoder) {
	for {
		var number syscall.Signal
		switch {
		case decoder.Decode(&number) != nil:
			os.Exit(1)
		case number != stoppedQuerySignal:
			_ = unix.Kill(pid, number) // The command may have just exited.
		case isStopped(pid):
			_ = encoder.Encode(statusReport{IsStillStopped: true})
		}
	}
}

func isStopped(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && bytes.Contains(status, []byte("\nState:\tT"))
}
