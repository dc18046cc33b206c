package sandbox

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// createFixture makes a working directory with protected files in shared and dedicated directories.
func createFixture(t *testing.T) Spec {
	root := t.TempDir()
	t.Chdir(root)
	for _, name := range []string{"state/data/key", "password", "policy", "dedicated/token", "shared/config", "shared/notes", "runtime/notes"} {
		requireNoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		requireNoError(t, os.WriteFile(name, []byte("original\n"), 0o600))
	}
	requireNoError(t, os.Symlink("shared/config", "link"))
	t.Setenv("XDG_RUNTIME_DIR", root+"/runtime")
	listener, err := net.Listen("unix", "runtime/bus")
	requireNoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return Spec{
		HiddenPaths:   []string{root + "/state/data", root + "/password", root + "/dedicated/token", root + "/absent/file", "/dev/stdin"},
		ReadOnlyPaths: []string{root + "/policy", root + "/link", root + "/password"},
	}
}

func runScript(t *testing.T, spec Spec, script string) (syscall.WaitStatus, string) {
	t.Helper()
	var output strings.Builder
	cmd := exec.Command("sh", "-c", script)
	cmd.Stdout, cmd.Stderr = &output, &output
	process, err := Start(spec, cmd)
	requireNoError(t, err)
	return process.Wait(), output.String()
}

// startScript returns once the script has printed a line.
func startScript(t *testing.T, spec Spec, script string) (process Process, stdin io.Closer) {
	t.Helper()
	inputReader, inputWriter, err := os.Pipe()
	requireNoError(t, err)
	outputReader, outputWriter, err := os.Pipe()
	requireNoError(t, err)
	t.Cleanup(func() { _ = errors.Join(inputReader.Close(), inputWriter.Close(), outputReader.Close()) })
	cmd := exec.Command("sh", "-c", script)
	cmd.Stdin, cmd.Stdout = inputReader, outputWriter
	process, err = Start(spec, cmd)
	requireNoError(t, errors.Join(err, outputWriter.Close()))
	_, err = bufio.NewReader(outputReader).ReadString('\n')
	requireNoError(t, err)
	return process, inputWriter
}

func TestProtectedPathsAreInaccessible(t *testing.T) {
	for _, script := range []string{
		"cat state/data/key", "cat password", "cat dedicated/token", "touch state/data/new", "touch dedicated/new",
		"echo changed > policy", "echo changed > link", "rm policy", "rm link", "mv shared/notes policy", "chmod 0 policy",
		"ln password copy && cat copy", "ln policy copy", "mv state moved", "mv shared moved", `mv "$PWD" "$PWD-moved"`,
		"umount password", "unshare -Urm true", "test -S runtime/bus", "ls /proc/1/root/", "cat /proc/1/environ",
		"test -w /proc/sys/user/max_mnt_namespaces", fmt.Sprint("kill -0 ", os.Getpid()), fmt.Sprint("ls /proc/", os.Getpid()),
	} {
		t.Run("", func(t *testing.T) {
			if status, output := runScript(t, createFixture(t), script); status == 0 {
				t.Errorf("%q succeeded: %s", script, output)
			}
		})
	}
}

func TestSandboxAllowsUnprotectedOperations(t *testing.T) {
	spec := createFixture(t)
	directory, err := os.Getwd()
	requireNoError(t, err)
	// ln fails with EXDEV across mounts. The orphan's /proc entry remains until init reaps it.
	status, output := runScript(t, spec, `set -e; id -u; pwd; cat policy link; echo new > created; ln created shared/linked
		orphan=$(sh -c 'true & echo $!'); while test -e /proc/$orphan; do sleep 0.01; done; exit 7`)
	if expected := fmt.Sprintf("%d\n%s\noriginal\noriginal\n", os.Geteuid(), directory); status.ExitStatus() != 7 || output != expected {
		t.Errorf("exit status %d with output %q, expected 7 with %q", status.ExitStatus(), output, expected)
	}
	if _, err := Start(spec, exec.Command("./absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("starting a missing program: %v", err)
	}
	process, _ := startScript(t, spec, "echo ready; exec cat")
	requireNoError(t, process.Signal(syscall.SIGTERM))
	if status := process.Wait(); status.Signal() != syscall.SIGTERM {
		t.Errorf("status %#x, expected SIGTERM", status)
	}
}

func TestReplacedFilesStayProtected(t *testing.T) {
	process, stdin := startScript(t, createFixture(t), `echo ready; cat; test -r dedicated/token && exit 1
		for i in $(seq 3000); do test -c password && test ! -w policy && exit 0; sleep 0.01; done; exit 2`)
	for _, name := range []string{"dedicated/token", "password", "policy"} {
		requireNoError(t, os.WriteFile("replacement", []byte("rotated"), 0o600))
		requireNoError(t, os.Rename("replacement", name))
	}
	requireNoError(t, stdin.Close())
	if status := process.Wait(); status != 0 {
		t.Errorf("exit status %d", status.ExitStatus())
	}
}

func TestStartRejectsHiddenWorkingDirectory(t *testing.T) {
	spec := createFixture(t)
	t.Chdir("state/data")
	if err := Check(spec); err == nil || !strings.Contains(err.Error(), "working directory") {
		t.Errorf("Check returned %v", err)
	}
}

func TestSeccompFilterDeniesTerminalInputAndGroupSignals(t *testing.T) {
	results := make(chan []error)
	go func() {
		runtime.LockOSThread() // The filtered thread exits with this goroutine.
		err := errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), installSeccompFilter(true))
		results <- []error{err, unix.IoctlSetInt(-1, unix.TIOCSTI, 0), unix.IoctlSetInt(-1, unix.TIOCGPGRP, 0), unix.Kill(0, 0), unix.Kill(os.Getpid(), 0)}
	}()
	if actual, expected := fmt.Sprint(<-results), fmt.Sprint([]error{nil, unix.EPERM, unix.EBADF, unix.EPERM, nil}); actual != expected {
		t.Errorf("actual %s, expected %s", actual, expected)
	}
}

func TestSuitePassesWithoutRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run without root")
	}
	// The build directory is private to root, so the binary is copied.
	executable, err := os.Open("/proc/self/exe")
	requireNoError(t, err)
	defer executable.Close()
	directory, err := os.MkdirTemp("", "sandbox-test-")
	requireNoError(t, err)
	defer os.RemoveAll(directory)
	binary, err := io.ReadAll(executable)
	requireNoError(t, errors.Join(err, os.Chmod(directory, 0o755), os.WriteFile(directory+"/test", binary, 0o755)))
	cmd := exec.Command(directory + "/test")
	cmd.Dir, cmd.SysProcAttr = directory, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}

func TestStartupFilesAreReadOnly(t *testing.T) {
	spec, home := createFixture(t), t.TempDir()
	t.Setenv("HOME", home)
	names := []string{".bashrc", ".zshenv", ".profile", ".ssh/authorized_keys", ".config/fish/config.fish", ".config/systemd/user/a.service"}
	for _, name := range names {
		requireNoError(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o700))
		requireNoError(t, os.WriteFile(filepath.Join(home, name), nil, 0o600))
	}
	script := `cd; for name in ` + strings.Join(names, " ") + `; do (echo >> $name || rm $name) 2>/dev/null && echo $name; done
		touch notes .ssh/known_hosts .config/notes`
	if status, output := runScript(t, spec, script); status != 0 || output != "" {
		t.Errorf("status %v, writable startup files or errors: %s", status, output)
	}
}
