// Package peer runs private instances of third-party servers on loopback, for tests and benchmarks. They are tuned for
// speed, but keep their default fsync behavior. Postfix needs root.
package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// serverTimeout is long enough that only a hung server exceeds it.
const serverTimeout = 2 * time.Minute

// Server is a process with a dedicated directory and loopback port.
type Server struct {
	Addr string
	Dir  string

	cmd        *exec.Cmd
	exited     chan struct{}
	stopSignal syscall.Signal
}

// Start runs the command that prepare returns, and waits until it listens on
// the server's Addr.
func Start(ctx context.Context, name string, prepare func(*Server) (*exec.Cmd, error)) (*Server, error) {
	addr, err := findFreeAddr()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "outseal-"+name+"-")
	if err != nil {
		return nil, err
	}
	s := &Server{Addr: addr, Dir: dir, stopSignal: syscall.SIGTERM}
	if err := s.startProcess(ctx, prepare); err != nil {
		return nil, errors.Join(fmt.Errorf("starting %s: %w%s", name, err, s.ReadLogTail()), s.Stop())
	}
	return s, nil
}

func (s *Server) startProcess(ctx context.Context, prepare func(*Server) (*exec.Cmd, error)) error {
	// Servers that drop root privileges must still be able to access their files.
	if err := os.Chmod(s.Dir, 0o755); err != nil {
		return err
	}
	cmd, err := prepare(s)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(s.joinPath("log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	// Postfix stops its children by signalling its whole process group.
	cmd.SysProcAttr.Setsid = true
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.exited = cmd, make(chan struct{})
	go func() {
		_ = cmd.Wait() // The log is more informative than the exit code.
		close(s.exited)
	}()
	return s.waitUntilReady(ctx, func() error {
		conn, err := net.Dial("tcp", s.Addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (s *Server) waitUntilReady(ctx context.Context, ready func() error) error {
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	for err := ready(); err != nil; err = ready() {
		select {
		case <-s.exited:
			return errors.New(s.cmd.ProcessState.String())
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// PID returns the ID of the server's root process.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// ReadLogTail returns the end of the server's output, to append to an error message.
func (s *Server) ReadLogTail() string {
	log, _ := os.ReadFile(s.joinPath("log"))
	if len(log) == 0 {
		return ""
	}
	return "\n" + string(log[max(0, len(log)-2000):])
}

// Stop terminates the server and removes its directory.
func (s *Server) Stop() (err error) {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(s.stopSignal) // The process may have already exited.
		select {
		case <-s.exited:
		case <-time.After(serverTimeout):
			err = errors.Join(fmt.Errorf("%s did not exit before the timeout and was killed", s.cmd.Path), syscall.Kill(-s.PID(), syscall.SIGKILL))
			<-s.exited
		}
	}
	return errors.Join(err, os.RemoveAll(s.Dir))
}

func (s *Server) joinPath(name string) string { return filepath.Join(s.Dir, name) }

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.Addr)
	return port
}

func findFreeAddr() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// FindProgram returns the path of program, or an error that names aptPackage.
func FindProgram(program, aptPackage string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("%s is missing\nhint: apt-get install %s", program, aptPackage)
	}
	return path, nil
}

// runSetupCommand runs a command that must finish before the server starts.
func runSetupCommand(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// createDirsForAccount creates dirs owned by a system account, and returns the credential to run as that account. Without
// root, the current user owns them and it returns nil.
func createDirsForAccount(account string, dirs ...string) (credential *syscall.Credential, err error) {
	uid, gid := -1, -1
	if os.Geteuid() == 0 {
		owner, err := user.Lookup(account)
		if err != nil {
			return nil, err
		}
		uid, _ = strconv.Atoi(owner.Uid) // Uid and Gid are decimal on Unix.
		gid, _ = strconv.Atoi(owner.Gid)
		credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	for _, dir := range dirs {
		err = errors.Join(err, os.Mkdir(dir, 0o700), os.Chown(dir, uid, gid))
	}
	return credential, err
}

func (s *Server) newCommandAsUser(account *syscall.Credential, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.SysProcAttr = s.Dir, &syscall.SysProcAttr{Credential: account}
	return cmd
}
