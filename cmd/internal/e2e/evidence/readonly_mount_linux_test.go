//go:build integration

package evidence

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestReadCommandsWorkOnReadOnlyMount(t *testing.T) {
	t.Parallel()
	if !testenv.EnterMountNamespace(t) {
		return
	}
	s, id := createKilledServer(t)
	mountPoint := t.TempDir()
	testenv.RequireNoError(t, syscall.Mount(s.DataDirectory, mountPoint, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { testenv.RequireNoError(t, syscall.Unmount(mountPoint, syscall.MNT_DETACH)) })
	testenv.RequireNoError(t, unix.MountSetattr(unix.AT_FDCWD, mountPoint, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	if err := os.WriteFile(filepath.Join(mountPoint, "probe"), nil, 0o600); !errors.Is(err, syscall.EROFS) {
		t.Fatalf("a write returned %v, expected EROFS", err)
	}
	runCommand := func(args ...string) string { return testenv.RunOutseal(t, args...).RequireSuccess() }
	checkReadCommands(t, mountPoint, id, runCommand)
	testenv.RequireNoError(t, os.Remove(filepath.Join(s.DataDirectory, "ledger", "LOCK")))
	checkReadCommands(t, mountPoint, id, runCommand)
}
