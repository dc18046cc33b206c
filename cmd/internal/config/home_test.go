package config_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/outseal/outseal/cmd/internal/cli"
	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestTildeExpandsToHomeVariable(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	testenv.RequireNoError(t, os.WriteFile(filepath.Join(home, "c.yaml"), []byte("data: ~/named\n"), 0o600))
	testenv.RunOutseal(t, "holds", "--config=~/c.yaml").AssertFailure(cli.ExitFailure, filepath.Join(home, "named"))
	testenv.RunOutseal(t, "holds").AssertFailure(cli.ExitFailure, filepath.Join(home, ".local/state/outseal"))
}
