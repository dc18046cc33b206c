package console

import (
	"context"
	"fmt"
	"strings"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
)

type controlsView struct {
	Trusts []approval.TrustedRecipient
	// Users is shown to admins and auditors.
	Users []userauth.User
}

func (c *Console) handleControls(r *pageRequest) (err error) {
	var model controlsView
	if model.Trusts, err = admin.ListTrustedRecipients.Call(r.Context(), c.Service, admin.None{}); err != nil {
		return err
	}
	if r.session.HasRole(admin.RoleAuditor) {
		if model.Users, err = c.Users.ListUsers(r.Context()); err != nil {
			return err
		}
	}
	return c.renderPage(r, controlsPage, "Controls", model)
}

func callPauseOperation(ctx context.Context, op *admin.Operation[admin.PauseRequest, admin.None, int], service admin.Executor, request admin.PauseRequest) (int, error) {
	if err := admin.ValidateNote(request.Note); err != nil {
		return 0, newBadRequestError(err.Error())
	}
	return op.Call(ctx, service, request)
}

func newPauseHandler(op *admin.Operation[admin.PauseRequest, admin.None, int]) pageHandler {
	return func(c *Console, r *pageRequest) error {
		request := admin.PauseRequest{Agent: strings.TrimSpace(r.PostForm.Get("agent")), RequestedBy: r.session.ToReviewer(), Note: r.PostForm.Get("note")}
		n, err := callPauseOperation(r.Context(), op, c.Service, request)
		if err != nil {
			return err
		}
		return r.redirect(fmt.Sprintf("controls?done=%s&n=%d", op.Name, n))
	}
}

func (c *Console) handleRevokeTrust(r *pageRequest) error {
	id, err := uuid.Parse(r.PostForm.Get("id"))
	if err != nil {
		return newBadRequestError("no trusted recipient was named")
	}
	if _, err := admin.RevokeTrust.Call(r.Context(), c.Service, admin.RevokeTrustRequest{ID: id, RequestedBy: r.session.ToReviewer()}); err != nil {
		return err
	}
	return r.redirect("controls?done=revoke")
}

func (c *Console) handleRemoveUser(r *pageRequest) error {
	if err := c.Users.RemoveUser(r.Context(), r.PostForm.Get("name"), r.session.ToReviewer()); err != nil {
		return err
	}
	return r.redirect("controls?done=remove")
}
