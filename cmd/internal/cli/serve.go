package cli

import (
	"log/slog"

	"github.com/outseal/outseal/cmd/internal/app"
	"github.com/outseal/outseal/cmd/internal/config"
)

type serveCommand struct {
	config.Config `embed:""`
}

func (c *serveCommand) Run(e *commandEnv) error {
	if err := c.Load(e.parseContext); err != nil {
		return err
	}
	if err := e.checkVariables(c.LogFormat, c.ListSecrets()); err != nil {
		return err
	}
	if err := c.CheckSettings(); err != nil {
		return err
	}
	server, err := app.Start(e.ctx, &c.Config, e.newLogger(c.LogFormat))
	if err != nil {
		return err
	}
	return server.Run(e.ctx)
}

func (e *commandEnv) newLogger(format string) *slog.Logger {
	if format == "json" {
		return slog.New(slog.NewJSONHandler(e.stderr, nil))
	}
	return slog.New(slog.NewTextHandler(e.stderr, nil))
}
