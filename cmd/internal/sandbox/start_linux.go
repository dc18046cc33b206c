package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// namespaceFlags are the namespaces that the init process is created in.
const namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID

// initCapabilities are the capabilities that the init process requires in its user namespace for sandbox setup.
var initCapabilities = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_RESOURCE, unix.CAP_SETPCAP}

// startRequest is the first message to the init process. Subsequent messages are syscall.Signal values. Messages use gob
// because arguments and variables need not be UTF-8.
type startRequest struct {
	Spec      Spec
	Directory string
	// Path is empty to set the sandbox up and exit.
	Path      string
	Args, Env []string
}

// startReply is the init process's first message. Subsequent messages are statusReport values.
type startReply struct {
	SetupError string
	ExecErrno  syscall.Errno
}

// statusReport is sent when the command stops or exits.
type statusReport struct {
	Status syscall.WaitStatus
	// IsStillStopped is the response to stoppedQuerySignal.
	IsStillStopped bool
}

// stoppedQuerySignal queries the init process for whether the command is currently stopped.
const stoppedQuerySignal syscall.Signal = 0

// Check returns an error if this system cannot enforce spec.
func Check(spec Spec) error {
	process, err := Start(spec, new(exec.Cmd))
	if err == nil {
		process.Wait()
	}
	return err
}

// Start starts cmd in a sandbox that enforces spec. It uses cmd's path, arguments, environment and standard streams.
func Start(spec Spec, cmd *exec.Cmd) (Process, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	spec, err := expandSpec(spec)
	if err != nil {
		return nil, err
	}
	directory, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	p, err := startInit(cmd)
	if err != nil {
		return nil, fmt.Errorf("creating user, mount and PID namespaces: %w", err)
	}
	var reply startReply
	if err = p.encoder.Encode(startRequest{spec, directory, cmd.Path, cmd.Args, cmd.Environ()}); err == nil {
		err = p.decoder.Decode(&reply)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("the sandbox's init process did not reply: %w", err)
	case reply.SetupError != "":
		err = errors.New(reply.SetupError)
	case reply.ExecErrno != 0:
		err = &fs.PathError{Op: "exec", Path: cmd.Path, Err: reply.ExecErrno}
	default:
		return p, nil
	}
	p.Wait()
	return nil, err
}

// namespaceProcess is a command that is controlled through its init process.
type namespaceProcess struct {
	initProcess Process
	socket      *os.File
	encoder     *gob.Encoder
	decoder     *gob.Decoder
}

func startInit(cmd *exec.Cmd) (*namespaceProcess, error) {
	attributes := &syscall.SysProcAttr{Cloneflags: namespaceFlags, AmbientCaps: initCapabilities}
	var uidErr, gidErr error
	attributes.UidMappings, uidErr = buildIdentityMap("/proc/self/uid_map", os.Geteuid())
	attributes.GidMappings, gidErr = buildIdentityMap("/proc/self/gid_map", os.Getegid())
	setgroups, err := os.ReadFile("/proc/self/setgroups")
	if err := errors.Join(uidErr, gidErr, err); err != nil {
		return nil, err
	}
	attributes.GidMappingsEnableSetgroups = os.Geteuid() == 0 && strings.TrimSpace(string(setgroups)) == "allow"
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	socket := os.NewFile(uintptr(pair[0]), "sandbox")
	// ExtraFiles would overwrite descriptor 3, which the caller's shell may have opened for the command.
	if _, err := unix.FcntlInt(uintptr(pair[1]), unix.F_SETFD, 0); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	initProcess, err := StartUnconfined(&exec.Cmd{
		Path: "/proc/self/exe", Args: []string{initProcessName, strconv.Itoa(pair[1])}, Env: []string{},
		Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr, SysProcAttr: attributes,
	})
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return &namespaceProcess{initProcess, socket, gob.NewEncoder(socket), gob.NewDecoder(socket)}, nil
}

// buildIdentityMap maps ownID to itself. For root it maps every id in mapFile, so that files keep their owners.
func buildIdentityMap(mapFile string, ownID int) (mappings []syscall.SysProcIDMap, err error) {
	if os.Geteuid() != 0 {
		return []syscall.SysProcIDMap{{ContainerID: ownID, HostID: ownID, Size: 1}}, nil
	}
	text, err := os.ReadFile(mapFile)
	for line := range strings.Lines(string(text)) {
		var first, firstInParent, count int
		if _, err := fmt.Sscan(line, &first, &firstInParent, &count); err != nil {
			return nil, fmt.Errorf("%s: %w", mapFile, err)
		}
		mappings = append(mappings, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: count})
	}
	return mappings, err
}

func (p *namespaceProcess) Signal(signal os.Signal) error { return p.encoder.Encode(signal) }

func (p *namespaceProcess) Wait() syscall.WaitStatus {
	defer p.socket.Close()
	for {
		var report statusReport
		switch err := p.decoder.Decode(&report); {
		case err != nil:
			return p.initProcess.Wait()
		case report.IsStillStopped:
			// A full-screen program suspends itself by signalling its process group, which does not reach this process.
			_ = unix.Kill(os.Getpid(), unix.SIGTSTP)
		case report.Status.Stopped():
			// The report is stale if the terminal stopped this process too.
			_ = p.Signal(stoppedQuerySignal)
		default:
			p.initProcess.Wait()
			return report.Status
		}
	}
}
