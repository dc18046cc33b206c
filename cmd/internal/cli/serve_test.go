package cli_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestLongDataPathIsServedExclusively(t *testing.T) {
	t.Parallel()
	s := testenv.NewServer(t, testenv.DefaultPolicy)
	s.DataDirectory = filepath.Join(s.DataDirectory, strings.Repeat("deep/", 30))
	s.Start()
	s.RunCommand("holds").RequireSuccess()
	if output, err := testenv.NewOutsealProcess(s.BuildServeArgs()...).CombinedOutput(); err == nil || !strings.Contains(string(output), "another server") {
		t.Errorf("a second server gave %v: %s", err, output)
	}
}
