package console

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/outseal/outseal/cmd/internal/userauth"
)

// signInHandler serves the routes that create a session.
type signInHandler struct {
	users userauth.UserService
	// sso is nil without single sign-on.
	sso *userauth.SSOProvider
}

type signInView struct {
	// Next is the requested page, without any scope.
	Next      string
	ErrorText string
	SSO       bool
}

func (c *Console) renderSignIn(r *pageRequest, status int, err error) error {
	model := signInView{Next: sanitizeRedirectPath(r.PostForm.Get("next")), SSO: c.SSO != nil}
	if !errors.Is(err, userauth.ErrSignedOut) {
		model.ErrorText = err.Error()
	} else if r.Method == http.MethodGet {
		model.Next = sanitizeRedirectPath(strings.TrimPrefix(r.URL.RequestURI(), sessionPathPrefix+r.PathValue("scope")))
	}
	r.basePath = ""
	return renderTemplate(r, status, signInPage, pageLayout{Title: "Sign in", ResumeSession: model.ErrorText == "", ResumePath: model.Next, IsHub: c.IsHub}, model)
}

// handleLinkPage only renders a button, so that a link preview cannot consume the single-use token.
func (h signInHandler) handleLinkPage(r *pageRequest) error {
	return renderTemplate(r, http.StatusOK, signInLinkPage, pageLayout{Title: "Sign in"}, struct{}{})
}

func (h signInHandler) handleLinkSignIn(r *pageRequest) error {
	return r.createSession("", func(v userauth.SignInRequest) error {
		return h.users.SignInByLink(r.Context(), v, r.PostForm.Get("token"))
	})
}

// ceremonyOptions holds the parameters that the page script needs to start a WebAuthn ceremony.
type ceremonyOptions struct {
	Challenge      []byte `json:"challenge"`
	RelyingPartyID string `json:"site"`
	User           string `json:"user,omitempty"`
	// UserHandle identifies the user in the authenticator.
	UserHandle    []byte   `json:"handle,omitempty"`
	CredentialIDs [][]byte `json:"keys"`
}

func (r *pageRequest) writeCeremonyOptions(challenge, handle []byte) error {
	c := ceremonyOptions{challenge, r.relyingParty.Host, r.session.Name, handle, [][]byte{}}
	for _, key := range r.session.Passkeys {
		c.CredentialIDs = append(c.CredentialIDs, key.ID)
	}
	writeJSON(r.w, http.StatusOK, c)
	return nil
}

// parsePasskeyResponse decodes the form's "passkey" field. If that is missing or malformed, it returns the zero value, which
// never verifies.
func (r *pageRequest) parsePasskeyResponse() (a userauth.PasskeyResponse) {
	if json.Unmarshal([]byte(r.PostForm.Get("passkey")), &a) != nil {
		return userauth.PasskeyResponse{}
	}
	return a
}

func (h signInHandler) handleSignInChallenge(r *pageRequest) error {
	challenge, err := h.users.NewChallenge(r.Context(), userauth.Session{})
	if err != nil {
		return err
	}
	return r.writeCeremonyOptions(challenge, nil)
}

func (h signInHandler) handlePasskeySignIn(r *pageRequest) error {
	return r.createSession(r.PostForm.Get("next"), func(v userauth.SignInRequest) error {
		return h.users.SignInByPasskey(r.Context(), v, r.relyingParty, r.parsePasskeyResponse())
	})
}

const (
	ssoCookieName          = "outseal-sso"
	ssoCookieMaxAgeSeconds = 600
)

func (r *pageRequest) getSSOCallbackURL() string { return r.relyingParty.Origin + "/sso/callback" }

func (h signInHandler) handleSSOStart(r *pageRequest) error {
	if h.sso == nil {
		return errPageNotFound
	}
	attempt := userauth.NewSSOAttempt()
	to, err := h.users.BuildSSOURL(r.Context(), h.sso, attempt, r.getSSOCallbackURL())
	if err != nil {
		return err
	}
	next := base64.RawURLEncoding.EncodeToString([]byte(sanitizeRedirectPath(r.Form.Get("next"))))
	r.setCookie(ssoCookieName, string(attempt)+"."+next, "/sso", ssoCookieMaxAgeSeconds)
	http.Redirect(r.w, r.Request, to, http.StatusFound)
	return nil
}

// handleSSOCallback has the browser post the provider's response from this origin, so that the request includes the
// SameSite=Strict cookie.
func (h signInHandler) handleSSOCallback(r *pageRequest) error {
	return renderTemplate(r, http.StatusOK, ssoCallbackPage, pageLayout{Title: "Signing in"}, r.URL.RawQuery)
}

func (h signInHandler) handleSSOSignIn(r *pageRequest) error {
	if h.sso == nil {
		return errPageNotFound
	}
	attempt, encoded, _ := strings.Cut(r.getCookieValue(ssoCookieName), ".")
	r.setCookie(ssoCookieName, "", "/sso", -1)
	// A decoding error results in a redirect to the queue, or in a failed state check.
	next, _ := base64.RawURLEncoding.DecodeString(encoded)
	query, _ := url.ParseQuery(r.PostForm.Get("answer"))
	return r.createSession(string(next), func(v userauth.SignInRequest) error {
		return h.users.SignInBySSO(r.Context(), v, h.sso, userauth.SSOAttempt(attempt), r.getSSOCallbackURL(), query)
	})
}
