package evidence

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

// createKilledServer returns a server after kill -9, and the id of a message that it sent.
func createKilledServer(t *testing.T) (*testenv.Server, string) {
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	id := s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Evidence", testenv.GenerateFiller(300<<10)), testenv.InternalRecipient)
	s.WaitForState(id, item.Sent)
	s.Kill()
	return s, id
}

// checkReadCommands runs every read-only command on dir, and restores the backup.
func checkReadCommands(t *testing.T, dir, id string, runCommand func(args ...string) string) {
	before := testenv.SnapshotFiles(t, dir)
	for expected, args := range map[string][]string{
		"ok: ": {"verify"}, `"seq":1,`: {"export"}, "MESSAGE_SENT": {"log", "--json"}, id: {"find", "--to", testenv.InternalRecipient, "--json"},
		"Evidence": {"show", id}, testenv.InternalRecipient: {"why", id}, "outseal proof 1": {"prove", id, "--out", "-"}, "— outseal/": {"checkpoint"}, "outseal/": {"key"},
	} {
		testenv.AssertContains(t, runCommand(append(args, "--data", dir)...), expected)
	}
	backup, restored := testenv.WriteTempFile(t, "backup.tar", runCommand("backup", "--out", "-", "--data", dir)), t.TempDir()
	testenv.RunOutseal(t, "restore", backup, "--data", restored).RequireSuccess()
	testenv.RunOutseal(t, "verify", "--data", restored).RequireSuccess()
	testenv.AssertContains(t, testenv.RunOutseal(t, "show", id, "--data", restored).RequireSuccess(), "Evidence")
	testenv.AssertFilesUnchanged(t, dir, before)
}

func TestReadCommandsNeedOnlyReadPermission(t *testing.T) {
	t.Parallel()
	s, id := createKilledServer(t)
	setPermissions := func(directoryMode, fileMode fs.FileMode) {
		testenv.RequireNoError(t, filepath.WalkDir(s.DataDirectory, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			} else if entry.IsDir() {
				return os.Chmod(path, directoryMode)
			}
			return os.Chmod(path, fileMode)
		}))
	}
	setPermissions(0o555, 0o444)
	t.Cleanup(func() { setPermissions(0o700, 0o600) })
	executable, attributes := os.Args[0], &syscall.SysProcAttr{}
	// root bypasses file permissions, so the commands run as another user.
	if os.Geteuid() == 0 {
		data, err := os.ReadFile(executable)
		testenv.RequireNoError(t, err)
		executable, attributes.Credential = filepath.Join(filepath.Dir(s.DataDirectory), "outseal"), &syscall.Credential{Uid: 65534, Gid: 65534}
		// A concurrent fork would inherit the descriptor, and exec would fail with ETXTBSY.
		syscall.ForkLock.RLock()
		err = os.WriteFile(executable, data, 0o755)
		syscall.ForkLock.RUnlock()
		testenv.RequireNoError(t, err)
		testenv.RequireNoError(t, os.Chmod(filepath.Dir(s.DataDirectory), 0o755))
	}
	checkReadCommands(t, s.DataDirectory, id, func(args ...string) string {
		process, stderr := exec.CommandContext(t.Context(), executable, args...), new(testenv.LockedBuffer)
		process.Env, process.Dir, process.SysProcAttr, process.Stderr = []string{testenv.RunMainVariable + "=1", "HOME=" + s.DataDirectory}, s.DataDirectory, attributes, stderr
		output, err := process.Output()
		if err != nil {
			t.Errorf("%v: %v\n%s", args, err, stderr)
		}
		return string(output)
	})
}
