package cli

import (
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/outseal/outseal/cmd/internal/netinit"
)

type netinitCommand struct {
	UID      uint32                `name:"uid" default:"10707" help:"The user that Outseal runs as, whose traffic is left alone (default: ${default})."`
	Resolver []netinit.Network     `placeholder:"ADDR[/BITS]" help:"Name server that may be asked (default: those in /etc/resolv.conf)."`
	Allow    []netinit.Destination `placeholder:"ADDR[/BITS]:PORT" help:"TCP destination that is reached directly, unread and unrecorded, such as a database."`
	// No environment variable may disable the host check.
	WholeHost bool `env:"-" help:"Install the rules even if this looks like a whole machine's network."`
}

func (c *netinitCommand) Run(e *commandEnv) error {
	if c.UID == 0 {
		return newUsageError("--uid 0 would exempt every process that runs as root; give Outseal a user of its own")
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	if sign := netinit.DetectHostNamespace(os.DirFS("/proc"), interfaces); sign != "" && !c.WholeHost {
		return fmt.Errorf("this network namespace looks like a host's (%s), and the rules would cut off every program on it\n"+
			"hint: run this in the agent's pod or container, or give --whole-host if the machine runs nothing else", sign)
	}
	if len(c.Resolver) == 0 {
		resolvConf, err := os.ReadFile("/etc/resolv.conf")
		if err != nil {
			return fmt.Errorf("%w\nhint: name the name server with --resolver", err)
		}
		c.Resolver = netinit.ParseResolvers(string(resolvConf))
	}
	if err := (netinit.Rules{UID: c.UID, Resolvers: c.Resolver, AllowedDestinations: c.Allow}).Install(); err != nil {
		return err
	}
	_, err = fmt.Fprintf(e.stdout, "SMTP, IMAP, HTTP and HTTPS now go to `outseal serve --redirect`, which must run as user %d.\n"+
		"All else is rejected%s.\n", c.UID, c.describeExceptions())
	return err
}

func (c *netinitCommand) describeExceptions() (text string) {
	for _, resolver := range c.Resolver {
		text += ", DNS to " + resolver.String()
	}
	for _, allowed := range c.Allow {
		text += ", TCP to " + allowed.String()
	}
	return strings.Replace(text, ", ", ", except ", 1)
}
