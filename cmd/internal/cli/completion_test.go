package cli_test

import (
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestCompletionOffersCommandsAndFlags(t *testing.T) {
	for line, expected := range map[string]string{
		"inj": "inject\n", "inject a.yaml --eph": "--ephemeral\n", "completion z": "zsh\n", "policy te": "test\n", "inject ": "", "__": "",
	} {
		if actual := testenv.RunOutseal(t, append([]string{"__complete", "--"}, strings.Split(line, " ")...)...).RequireSuccess(); actual != expected {
			t.Errorf("%q gave %q, expected %q", line, actual, expected)
		}
	}
}
