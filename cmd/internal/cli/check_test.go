package cli_test

import (
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestCheckAcceptsSavedMailFormats(t *testing.T) {
	t.Parallel()
	message, policy := testenv.BuildMail(testenv.ExternalRecipient, "Your order", "We will refund $480 today.", "Bcc: spy@other.example"), testenv.WriteTempFile(t, "policy.yaml", testenv.DefaultPolicy)
	expected := testenv.RunOutseal(t, "check", "--json", "--policy", policy, testenv.WriteTempFile(t, "clean.eml", message)).RequireSuccess()
	testenv.AssertContains(t, expected, `"verdict":"hold"`, `"rules":["new-recipient","bcc","commitment"]`, `"subject":"Your order"`, `"text":"We will refund`)
	unix := strings.ReplaceAll(message, "\r\n", "\n")
	for _, saved := range []string{unix, "\uFEFF" + message, "From agent@corp.example Tue Mar  3 09:00:00 2026\n" + unix} {
		if actual := testenv.RunOutseal(t, "check", "--json", "--policy", policy, testenv.WriteTempFile(t, "saved.eml", saved)).RequireSuccess(); actual != expected {
			t.Errorf("%q gave %s", saved, actual)
		}
	}
	testenv.AssertContains(t, testenv.RunOutseal(t, "check", "--policy", policy, "--to", testenv.InternalRecipient, testenv.WriteTempFile(t, "clean.eml", message)).RequireSuccess(), "Verdict  allow")
}
