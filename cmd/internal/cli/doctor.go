package cli

import (
	"fmt"
	"strings"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/cmd/internal/doctor"
)

// doctorCommand accepts every setting of serve, so it checks the server's configuration.
type doctorCommand struct {
	config.Config `embed:""`
	jsonFlag
}

func (c *doctorCommand) Run(e *commandEnv) error {
	if err := c.Load(e.parseContext); err != nil {
		return err
	}
	return runDoctorChecks(e, c.jsonFlag, &c.Config, doctor.AllChecks...)
}

// runDoctorChecks prints the findings of checks, and returns errReported if any failed.
func runDoctorChecks(e *commandEnv, format jsonFlag, c *config.Config, checks ...doctor.Check) (verdict error) {
	for f := range doctor.RunChecks(e.ctx, c, checks...) {
		text := fmt.Sprintf("%-8s %-12s %s", f.Status, f.CheckName, f.Detail)
		if f.SuggestedFix != "" {
			text += "\nfix: " + f.SuggestedFix
		}
		if err := printResult(e, format, f, strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", 22))); err != nil {
			return err
		}
		if f.Status == doctor.StatusFailed {
			verdict = errReported
		}
	}
	return verdict
}
