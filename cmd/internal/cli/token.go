package cli

import (
	"fmt"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/proxy/agentauth"
)

type tokenCommand struct {
	Name        string     `arg:"" help:"The agent's name."`
	Integration bool       `help:"Make the token for an integration instead."`
	Operator    admin.Role `placeholder:"ROLE" help:"Make the token for the operator API instead, as approver, auditor or admin."`
	jsonFlag
}

func (c *tokenCommand) Run(e *commandEnv) error {
	if err := egress.ValidateName(c.Name); err != nil {
		return usageError{err}
	}
	token, digest := agentauth.NewToken()
	list, role := "agents", ""
	switch {
	case c.Integration && c.Operator != "":
		return newUsageError("give --integration or --operator, not both")
	case c.Integration:
		list = "integrations"
	case c.Operator != "":
		list, role = "operators", "\n    role: "+string(c.Operator)
	}
	return printResult(e, c.jsonFlag, struct {
		Name   string       `json:"name"`
		Token  string       `json:"token"`
		SHA256 chain.Digest `json:"token_sha256"`
	}{c.Name, token, digest}, fmt.Sprintf(`# Give %[1]s this as its password and bearer token. It is not stored.
#   %[2]s
# Add this to the config file:
%[3]s:
  - name: %[1]s
    token_sha256: %[4]s`, c.Name, token, list, digest)+role)
}
