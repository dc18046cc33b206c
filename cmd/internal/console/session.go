package console

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress/admin"
)

// A browser sends a host's cookies to all of its ports, and an agent may run a server on one of them. So a session's secret
// has two parts: a cookie, and a scope that is both the cookie's path and the base path of the session's pages. A server on
// another port does not know that path, so it never receives the cookie. The browser stores the scope in localStorage, which
// is isolated per port, and assets/scope.js converts between unscoped and scoped URLs.
const (
	sessionPathPrefix = "/s/"
	sessionCookieName = "outseal"
)

func (r *pageRequest) newLoginRequest(scope, cookie string) userauth.SignInRequest {
	return userauth.SignInRequest{SessionSecret: scope + " " + cookie, RemoteAddress: r.RemoteAddr}
}

func (r *pageRequest) setCookie(name, value, path string, maxAgeSeconds int) {
	http.SetCookie(r.w, &http.Cookie{
		Name: name, Value: value, Path: path, MaxAge: maxAgeSeconds,
		HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: strings.HasPrefix(r.relyingParty.Origin, "https:"),
	})
}

func (r *pageRequest) getCookieValue(name string) string {
	if cookie, err := r.Cookie(name); err == nil {
		return cookie.Value
	}
	return ""
}

// createSession sets a session cookie if signIn succeeds, and redirects to next.
func (r *pageRequest) createSession(next string, signIn func(userauth.SignInRequest) error) error {
	scope, cookie := rand.Text(), rand.Text()
	if err := signIn(r.newLoginRequest(scope, cookie)); err != nil {
		return err
	}
	r.basePath = sessionPathPrefix + scope + "/"
	r.setCookie(sessionCookieName, cookie, r.basePath, int(userauth.SessionLifetime.Seconds()))
	return r.redirect(sanitizeRedirectPath(next))
}

var redirectPathPattern = regexp.MustCompile(`^[a-zA-Z0-9/-]*(\?[a-zA-Z0-9&=%+._@-]*)?$`)

// sanitizeRedirectPath returns page, or "" (the queue) if page could escape the session's base path.
func sanitizeRedirectPath(page string) string {
	if !redirectPathPattern.MatchString(page) {
		return ""
	}
	return strings.TrimLeft(page, "/")
}

// redirect redirects to page, relative to the session's base path.
func (r *pageRequest) redirect(page string) error {
	http.Redirect(r.w, r.Request, r.basePath+page, http.StatusSeeOther)
	return nil
}

func (c *Console) requireSession(role admin.Role, p pageHandler) func(*pageRequest) error {
	return func(r *pageRequest) (err error) {
		scope := r.PathValue("scope")
		if r.session, err = c.Users.LoadSession(r.Context(), r.newLoginRequest(scope, r.getCookieValue(sessionCookieName))); err != nil {
			return err
		}
		r.basePath = sessionPathPrefix + scope + "/"
		if err := requireRole(r.session.Principal, role); err != nil {
			return err
		}
		return p(c, r)
	}
}

func requireRole(p userauth.Principal, role admin.Role) error {
	if role != admin.AnyRole && !p.HasRole(role) {
		return userauth.DeniedError(fmt.Sprintf("this needs the %s role, which %s does not have", role, p.Name))
	}
	return nil
}

func (c *Console) handleSignOut(r *pageRequest) error {
	if err := c.Users.SignOut(r.Context(), r.session); err != nil {
		return err
	}
	r.setCookie(sessionCookieName, "", r.basePath, -1)
	return r.redirect("")
}
