package peer

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestFindProgramErrorNamesDebianPackage(t *testing.T) {
	if _, err := FindProgram("/nowhere/master", "postfix"); err == nil || !strings.Contains(err.Error(), "apt-get install postfix") {
		t.Errorf("got %v", err)
	}
}

func TestFailedStartReportsLogAndRemovesDirectory(t *testing.T) {
	var dir string
	_, err := Start(t.Context(), "broken", func(s *Server) (*exec.Cmd, error) {
		dir = s.Dir
		return exec.Command("sh", "-c", "echo bad setting; exit 3"), nil
	})
	if err == nil || !strings.Contains(err.Error(), "exit status 3\nbad setting") {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Errorf("directory %s was not removed", dir)
	}
}
