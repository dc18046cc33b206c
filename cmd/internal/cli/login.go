package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/outseal/outseal/cmd/internal/control"
	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
)

type userFlags struct {
	Role  []admin.Role `placeholder:"ROLE" help:"approver, auditor or admin. A new person is an approver; a known one keeps their role."`
	Group []string     `placeholder:"NAME" help:"The groups they approve for, in place of those they had."`
}

// buildInvitation sets Groups to nil without --group, and to an empty slice for --group "", which clears them.
func (f *userFlags) buildInvitation(name string) userauth.Invitation {
	groups := slices.DeleteFunc(f.Group, func(group string) bool { return group == "" })
	return userauth.Invitation{Name: strings.TrimSpace(name), Roles: f.Role, Groups: groups, DefaultRole: admin.RoleApprover, InvitedBy: getOperator()}
}

func printLoginLinkNotice(e *commandEnv, person userauth.Principal) {
	fmt.Fprintf(e.stderr, "This link signs in %s (%s) once, within %.0f minutes:\n", person.Name, joinStrings(person.Roles), userauth.LinkLifetime.Minutes())
}

type loginCommand struct {
	Name string `arg:"" optional:"" help:"Who the link is for. Without a name it is for you, as an admin."`
	userFlags
	dataFlags
	jsonFlag
}

func (c *loginCommand) Run(e *commandEnv) error {
	in := c.buildInvitation(c.Name)
	if in.Name == "" {
		in.Name, in.DefaultRole = in.InvitedBy.Name, admin.RoleAdmin
	}
	if err := egress.ValidateName(in.Name); err != nil {
		return usageError{fmt.Errorf("%w\nhint: give a short name, as in `outseal login ana --role admin`", err)}
	}
	invited, err := control.Invite.Call(e.ctx, c.newClient(), in)
	if err != nil {
		return err
	}
	if !c.JSON {
		printLoginLinkNotice(e, invited.Principal)
	}
	return printResult(e, c.jsonFlag, invited, invited.URL)
}
