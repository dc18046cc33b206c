package userauth

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

// SSOProvider authenticates users through an OpenID Connect provider.
type SSOProvider struct {
	Issuer, ClientID, ClientSecret string
	GroupsClaim                    string
	// GroupsByRole lists the groups whose members have each role.
	GroupsByRole map[admin.Role][]string

	// Discovery runs on first use, so that a provider outage does not block mail.
	mu       sync.Mutex
	provider *oidc.Provider
	scopes   []string
}

var providerHTTPClient = &http.Client{Timeout: 15 * time.Second}

func (s *SSOProvider) loadOAuthClient(ctx context.Context, callback string) (*oauth2.Config, *oidc.IDTokenVerifier, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.provider == nil {
		provider, err := oidc.NewProvider(oidc.ClientContext(ctx, providerHTTPClient), s.Issuer)
		var metadata struct {
			Scopes []string `json:"scopes_supported"`
		}
		if err == nil {
			err = provider.Claims(&metadata)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("connecting to the sign-on provider: %w", err)
		}
		s.provider, s.scopes = provider, []string{oidc.ScopeOpenID, "email", "profile"}
		// "groups" is not a standard scope: some providers require it, and others reject it.
		if slices.Contains(metadata.Scopes, "groups") {
			s.scopes = append(s.scopes, "groups")
		}
	}
	return &oauth2.Config{
		ClientID: s.ClientID, ClientSecret: s.ClientSecret, Endpoint: s.provider.Endpoint(), RedirectURL: callback, Scopes: s.scopes,
	}, s.provider.Verifier(&oidc.Config{ClientID: s.ClientID}), nil
}

// SSOAttempt is the random value of one authorization code flow. The browser stores it, and the state, nonce and PKCE
// verifier all derive from it.
type SSOAttempt string

// NewSSOAttempt returns a random SSOAttempt.
func NewSSOAttempt() SSOAttempt { return SSOAttempt(rand.Text()) }

// deriveSecret uses the store's secret, so that an SSOAttempt does not reveal its verifier.
func (u UserService) deriveSecret(a SSOAttempt, purpose string) string {
	return chain.Sum(u.Store.ComputeMAC("sso " + purpose + " " + string(a))).String()
}

// BuildSSOURL returns the authorization URL. The provider redirects the browser back to callback.
func (u UserService) BuildSSOURL(ctx context.Context, sso *SSOProvider, a SSOAttempt, callback string) (string, error) {
	client, _, err := sso.loadOAuthClient(ctx, callback)
	if err != nil {
		return "", err
	}
	return client.AuthCodeURL(u.deriveSecret(a, "state"), oidc.Nonce(u.deriveSecret(a, "nonce")), oauth2.S256ChallengeOption(u.deriveSecret(a, "pkce"))), nil
}

// SignInBySSO completes a sign-in from the query of the provider's redirect.
func (u UserService) SignInBySSO(ctx context.Context, v SignInRequest, sso *SSOProvider, a SSOAttempt, callback string, query url.Values) error {
	claimed, err := u.verifySSOCallback(ctx, sso, a, callback, query)
	if err == nil && len(claimed.Roles) == 0 {
		err = fmt.Errorf("%s is in no group that may use this console", claimed.Name)
	}
	return u.signIn(ctx, v, MethodSSO, func(tx Tx) (User, error) {
		if err != nil {
			return User{}, DeniedError(err.Error())
		}
		return resolveSSOUser(tx, claimed)
	})
}

// resolveSSOUser returns the user that the provider's claims identify. A user keeps their original name, since otherwise an
// address change would make one user count as two approvers.
func resolveSSOUser(t StoreReader, claimed User) (User, error) {
	user, nameInUse := t.GetUser(claimed.Name)
	for _, existing := range t.ListUsers() {
		if existing.Subject == claimed.Subject {
			user, nameInUse, claimed.Name = existing, false, existing.Name
		}
	}
	if nameInUse {
		return User{}, DeniedError(claimed.Name + " belongs to another account at the provider; an admin can remove that one under Controls")
	}
	user.Principal, user.SSO, user.Subject = claimed.Principal, true, claimed.Subject
	return user, nil
}

func (u UserService) verifySSOCallback(ctx context.Context, sso *SSOProvider, a SSOAttempt, callback string, query url.Values) (User, error) {
	if a == "" || query.Get("state") != u.deriveSecret(a, "state") {
		return User{}, errors.New("this sign-in was not started in this browser, or took too long; try again")
	}
	if code := query.Get("error"); code != "" {
		return User{}, fmt.Errorf("the provider refused: %.60s %.200s", code, query.Get("error_description"))
	}
	client, verifier, err := sso.loadOAuthClient(ctx, callback)
	if err != nil {
		return User{}, err
	}
	tokens, err := client.Exchange(oidc.ClientContext(ctx, providerHTTPClient), query.Get("code"), oauth2.VerifierOption(u.deriveSecret(a, "pkce")))
	// The error's text may quote the code or the client secret.
	if retrieveErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return User{}, fmt.Errorf("the provider gave no token: %s %.60s", retrieveErr.Response.Status, retrieveErr.ErrorCode)
	} else if err != nil {
		return User{}, fmt.Errorf("connecting to the sign-on provider: %w", err)
	}
	raw, _ := tokens.Extra("id_token").(string)
	token, err := verifier.Verify(ctx, raw)
	if err != nil {
		return User{}, err
	}
	if token.Nonce != u.deriveSecret(a, "nonce") {
		return User{}, errors.New("the provider's token is for another sign-in")
	}
	return sso.parseUserClaims(token)
}

func (s *SSOProvider) parseUserClaims(token *oidc.IDToken) (p User, err error) {
	p.Subject = token.Subject
	if p.Subject == "" {
		return p, errors.New("the provider's token has no subject")
	}
	var claims map[string]json.RawMessage
	if err := token.Claims(&claims); err != nil {
		return p, err
	}
	// Neither an email address nor "sso:SUBJECT" is a valid user name for a sign-in link.
	unverified := strings.Trim(string(claims["email_verified"]), `"`) == "false"
	if json.Unmarshal(claims["email"], &p.Name) != nil || unverified || !strings.Contains(p.Name, "@") {
		p.Name = "sso:" + token.Subject
	} else {
		p.Name = strings.ToLower(p.Name)
	}
	// Some providers send a single group as a string.
	var group string
	if json.Unmarshal(claims[s.GroupsClaim], &p.Groups) != nil && json.Unmarshal(claims[s.GroupsClaim], &group) == nil {
		p.Groups = []string{group}
	}
	for _, role := range []admin.Role{admin.RoleAdmin, admin.RoleApprover, admin.RoleAuditor} {
		if slices.ContainsFunc(s.GroupsByRole[role], func(g string) bool { return slices.Contains(p.Groups, strings.TrimSpace(g)) }) {
			p.Roles = append(p.Roles, role)
		}
	}
	return p, nil
}
