package demo_test

import (
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	testenv.AssertContains(t, testenv.RunOutseal(t, "demo", "--once").RequireSuccess(), "queued as", "held for approval", "EGRESS_VERIFICATION_FAILED", "verify    ok")
}
