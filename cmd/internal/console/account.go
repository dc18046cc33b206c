package console

import (
	"strconv"
	"time"
)

type accountView struct {
	PasskeyChangeError error
	RequirePasskey     bool
}

func (c *Console) handleAccount(r *pageRequest) error {
	return c.renderPage(r, accountPage, "Your account", accountView{r.session.CheckPasskeyChange(time.Now()), c.RequirePasskey})
}

func (c *Console) handleEnrolChallenge(r *pageRequest) error {
	if err := r.session.CheckPasskeyChange(time.Now()); err != nil {
		return err
	}
	challenge, err := c.Users.NewChallenge(r.Context(), r.session)
	if err != nil {
		return err
	}
	// The handle is per installation, so that two installations on localhost do not replace each other's passkeys.
	return r.writeCeremonyOptions(challenge, c.Users.Store.ComputeMAC("handle "+r.session.Name))
}

func (c *Console) handleEnrolPasskey(r *pageRequest) error {
	if err := c.Users.EnrolPasskey(r.Context(), r.session, r.relyingParty, r.parsePasskeyResponse(), r.PostForm.Get("label")); err != nil {
		return err
	}
	return r.redirect("account?done=enrol")
}

func (c *Console) handleRemovePasskey(r *pageRequest) error {
	enrolment, err := strconv.ParseUint(r.PostForm.Get("enrolment"), 10, 64)
	if err != nil {
		return newBadRequestError("no passkey was named")
	}
	if err := c.Users.RemovePasskey(r.Context(), r.session, enrolment); err != nil {
		return err
	}
	return r.redirect("account?done=unenrol")
}
