package testenv

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// EnterMountNamespace reruns the calling test in a new mount namespace, and reports whether this process is that rerun.
func EnterMountNamespace(t *testing.T) bool {
	const inside = "TEST_IN_OWN_MOUNTS"
	if os.Getenv(inside) != "" {
		return true
	}
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout=3m")
	again.Env = append(os.Environ(), inside+"=1")
	again.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := again.CombinedOutput()
	t.Logf("%s", output)
	RequireNoError(t, err)
	return false
}
