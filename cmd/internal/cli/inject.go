package cli

import (
	"fmt"

	"github.com/outseal/outseal/cmd/internal/app"
	"github.com/outseal/outseal/cmd/internal/inject"
	"github.com/outseal/outseal/cmd/internal/terminal"
)

const maxManifestBytes = 16 << 20

type injectCommand struct {
	File            string `arg:"" help:"The manifest, in YAML or JSON, or - for standard input."`
	inject.Settings `embed:""`
}

func (c *injectCommand) Run(e *commandEnv) error {
	manifest, err := e.readInput(c.File, maxManifestBytes)
	if err != nil {
		return err
	}
	if err := c.CheckValues(); err != nil {
		return usageError{err}
	}
	injected, notes, err := inject.AddSidecar(manifest, c.Settings, app.Version())
	if err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	for _, note := range notes {
		fmt.Fprint(e.stderr, terminal.EscapeBlock("", "note: "+note))
	}
	_, err = e.stdout.Write(injected)
	return err
}
