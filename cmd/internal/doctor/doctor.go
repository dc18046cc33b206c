// Package doctor diagnoses configuration and security problems and suggests fixes. It sends no mail, and writes only a
// refresh token that a login has rotated.
package doctor

import (
	"context"
	"iter"

	"github.com/outseal/outseal/cmd/internal/config"
)

// Status is the severity of a Finding.
type Status string

// Only StatusFailed makes the command fail.
const (
	StatusOK      Status = "ok"
	StatusWarning Status = "warning"
	StatusFailed  Status = "failed"
)

// Finding is the result of one check on one resource.
type Finding struct {
	CheckName    string `json:"check"`
	Status       Status `json:"status"`
	Detail       string `json:"detail"`
	SuggestedFix string `json:"fix,omitempty"`
}

// Check inspects one aspect of a valid configuration.
type Check func(context.Context, *config.Config) []Finding

// AllChecks lists the checks of `outseal doctor`, in order.
var AllChecks = []Check{CheckPolicy, CheckLogins, checkCredentials, checkCertificates, checkDisk, checkAnchors, checkPermissions, checkBypassProtection}

// RunChecks yields the findings of checks. If c is invalid, that is the only finding.
func RunChecks(ctx context.Context, c *config.Config, checks ...Check) iter.Seq[Finding] {
	return func(yield func(Finding) bool) {
		settings := newFinding("config", "the settings are valid", c.CheckSettings(), "correct that setting")
		if !yield(settings) || settings.Status == StatusFailed {
			return
		}
		for _, check := range checks {
			for _, finding := range check(ctx, c) {
				if !yield(finding) {
					return
				}
			}
		}
	}
}

func newFinding(check, successDetail string, err error, fix string) Finding {
	if err != nil {
		return Finding{check, StatusFailed, err.Error(), fix}
	}
	return Finding{CheckName: check, Status: StatusOK, Detail: successDetail}
}
