package cli

import (
	"fmt"
	"time"

	"github.com/outseal/outseal/cmd/internal/terminal"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/authorization"
)

type authorizeCommand struct {
	File   string        `arg:"" help:"The message exactly as the agent will send it, or - for standard input."`
	From   string        `placeholder:"ADDR" help:"The envelope's sender."`
	To     []string      `placeholder:"ADDR" help:"An envelope recipient. Give every one, Bcc included."`
	URL    string        `name:"url" help:"For an HTTP request, in place of --from and --to. The file is then its body."`
	Method string        `help:"That request's method (default: POST)."`
	Agent  string        `placeholder:"NAME" help:"The agent that will send it. Needed when several are configured."`
	TTL    time.Duration `name:"ttl" default:"1h" help:"How long the authorization stays open."`
	dataFlags
	jsonFlag
}

func (c *authorizeCommand) Run(e *commandEnv) error {
	if hasEnvelope := c.From != "" || len(c.To) > 0; hasEnvelope == (c.URL != "") || hasEnvelope && (c.From == "" || len(c.To) == 0) {
		return newUsageError("give --from and --to for mail, or --url for an HTTP request")
	}
	envelope, err := authorization.ParseEnvelope(c.From, c.To)
	if err != nil {
		return usageError{err}
	}
	raw, err := e.readInput(c.File, egress.MaxMessageBytes)
	if err != nil {
		return err
	}
	grant := authorization.Request{Agent: c.Agent, Actor: "user:" + getOperator().Name, Envelope: envelope, Method: c.Method, URL: c.URL, TTL: c.TTL}
	if err := grant.SetMessage(raw); err != nil {
		return err
	}
	a, err := admin.Authorize.Call(e.ctx, c.newClient(), grant)
	if err != nil {
		return err
	}
	return printResult(e, c.jsonFlag, a, fmt.Sprintf("authorization %s: sha256 %s for agent %s, until %s",
		a.ID, a.SHA256, a.Agent, terminal.FormatTime(a.ExpiresAt)))
}
