package cli_test

import (
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestPolicyTestRunsTheStarterCases(t *testing.T) {
	t.Parallel()
	cases := "../../../configs/policies/support.cases.yaml"
	testenv.RunOutseal(t, "policy", "test", cases, "--policy", "../../../configs/policies/support.yaml").RequireSuccess()
	testenv.RunOutseal(t, "policy", "test", cases).AssertFailure(1, "FAIL", "want")
}
