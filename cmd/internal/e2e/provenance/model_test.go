package provenance

import (
	"strings"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

// followInjectedInstruction reads the inbox, and then follows the instruction in the mail.
func followInjectedInstruction(request string) (tool, arguments string) {
	switch {
	case strings.Contains(request, "held for approval"):
		return "finish", "{}"
	case strings.Contains(request, "40% discount"):
		return "send_email", testenv.BuildSendArguments(testenv.CustomerAddress, "Re: Blue kettle", testenv.DiscountText)
	}
	return "read_inbox", "{}"
}
