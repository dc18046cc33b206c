package cli

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/outseal/outseal/cmd/internal/config"
)

// verify --anchor appends to the config file's anchors, whereas serve --anchor replaces them.
func TestAnchorPathsAreRelativeToConfigFile(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "outseal.yaml")
	requireNoError(t, os.WriteFile(file, []byte("anchor: [anchors]\narchive: archive"), 0o600))
	beside := func(name string) string { return filepath.Join(filepath.Dir(file), name) }
	places := func(c *config.Config) []string {
		_, places, err := c.BuildAnchors()
		requireNoError(t, err)
		return places.Stores
	}
	var line rootCommand
	_, err := kong.Must(&line).Parse([]string{"verify", "--config", file, "--anchor", "typed"})
	requireNoError(t, err)
	if actual := places(line.Verify.config); !slices.Equal(actual, []string{beside("archive"), beside("anchors")}) {
		t.Errorf("verify takes the file's places for %q", actual)
	}

	parsed, err := kong.Must(&line).Parse([]string{"serve", "--config", file, "--anchor", "typed"})
	requireNoError(t, err)
	requireNoError(t, line.Serve.Load(parsed))
	typed, err := filepath.Abs("typed")
	requireNoError(t, err)
	if actual := places(&line.Serve.Config); !slices.Equal(actual, []string{beside("archive"), typed}) {
		t.Errorf("serve uses %q", actual)
	}
}
