package cli

import (
	"errors"

	"github.com/outseal/outseal/cmd/internal/sendmail"
)

type sendmailCommand struct {
	Args []string `arg:"" optional:"" help:"Flags and recipients, as for sendmail(8)."`
}

func (c *sendmailCommand) Run(e *commandEnv) error {
	settings, err := sendmail.LoadSettings()
	if err == nil {
		err = sendmail.Run(e.ctx, settings, c.Args, e.stdin, e.stdout)
	}
	if failure, ok := errors.AsType[sendmail.ExitError](err); ok {
		return exitError{err, failure.Code}
	}
	return err
}
