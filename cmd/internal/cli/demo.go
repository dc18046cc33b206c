package cli

import "github.com/outseal/outseal/cmd/internal/demo"

type demoCommand struct {
	Once bool `help:"Exit after the story, instead of staying up for your own mail."`
	// OUTSEAL_DATA may refer to a real ledger, so this flag has a separate environment variable.
	Data string `type:"path" placeholder:"DIR" env:"OUTSEAL_DEMO_DATA" help:"Keep the demo's ledger in this new directory."`
}

func (c *demoCommand) Run(e *commandEnv) error {
	return demo.Run(e.ctx, e.stdout, demo.Options{ExitAfterScenarios: c.Once, DataDirectory: c.Data})
}
