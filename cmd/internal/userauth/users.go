// Package userauth authenticates operators and defines their roles.
package userauth

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

// Token lifetimes.
const (
	LinkLifetime    = 15 * time.Minute
	SessionLifetime = 12 * time.Hour
)

// ErrSignedOut means that a secret matches no session.
var ErrSignedOut = errors.New("you are not signed in")

// DeniedError is the user-facing reason for an authentication failure.
type DeniedError string

func (e DeniedError) Error() string { return string(e) }

// UserService authenticates users and manages their accounts.
type UserService struct{ Store Store }

// Session is a signed-in user.
type Session struct {
	User
	Token SessionToken
	// RemoteAddress is the remote address of the current request.
	RemoteAddress string
}

// ToReviewer converts the session's user to an egress.Reviewer.
func (s Session) ToReviewer() egress.Reviewer {
	return s.Principal.ToReviewer(fmt.Sprintf("console (%s) at %s", s.Token.Method, s.RemoteAddress))
}

func newUserRecord(by egress.Reviewer, t chain.Type, userName string) chain.Record {
	r := by.NewRecord()
	r.Type = t
	if userName != by.Name {
		r.OnBehalfOf = userName
	}
	return r
}

// Invitation is a request for a one-time link. Nil Roles or Groups stay unchanged.
type Invitation struct {
	Principal
	// DefaultRole is the role of a new user without Roles.
	DefaultRole admin.Role      `json:"DefaultRole"`
	InvitedBy   egress.Reviewer `json:"By"`
}

// InviteUser creates or updates a user, and returns the secret of a one-time sign-in link.
func (u UserService) InviteUser(ctx context.Context, in Invitation) (secret string, invited Principal, err error) {
	// Names with @ are reserved for single sign-on, so that a link cannot impersonate an SSO user.
	if err := egress.ValidateName(in.Name); err != nil {
		return "", Principal{}, err
	}
	// Otherwise Ana and ana would count as two approvers.
	in.Name = strings.ToLower(in.Name)
	secret = rand.Text()
	err = u.Store.Update(ctx, func(tx Tx) error {
		user, exists := tx.GetUser(in.Name)
		if !exists {
			user.Principal = Principal{Name: in.Name, Roles: []admin.Role{in.DefaultRole}}
		}
		if in.Roles != nil {
			user.Roles = in.Roles
		}
		if in.Groups != nil {
			user.Groups = in.Groups
		}
		invited = user.Principal
		tx.PutUser(user)
		issueToken(tx, SessionToken{SecretSHA256: chain.Sum([]byte(secret)), UserName: user.Name}, LinkLifetime)
		tx.AppendRecord(newUserRecord(in.InvitedBy, chain.LoginLinkIssued, user.Name), user.formatPermissions())
		return nil
	})
	return secret, invited, err
}

func (p Principal) formatPermissions() string {
	return fmt.Sprintf("roles %v, groups %q", p.Roles, p.Groups)
}

// issueToken stores t and deletes expired tokens.
func issueToken(tx Tx, t SessionToken, lifetime time.Duration) SessionToken {
	for _, existing := range tx.ListTokens() {
		if !tx.Now().Before(existing.ExpiresAt) {
			tx.DeleteToken(existing.SecretSHA256)
		}
	}
	t.IssuedAt, t.ExpiresAt = tx.Now(), tx.Now().Add(lifetime)
	tx.PutToken(t)
	return t
}

// lookUpToken returns the token for secret and its user, if both are valid.
func lookUpToken(t StoreReader, secret string) (User, SessionToken, bool) {
	token, found := t.GetToken(chain.Sum([]byte(secret)))
	if !found || !t.Now().Before(token.ExpiresAt) {
		return User{}, SessionToken{}, false
	}
	user, found := t.GetUser(token.UserName)
	return user, token, found
}

// SignInRequest identifies a client that is signing in.
type SignInRequest struct {
	// SessionSecret identifies the session. The caller generates it randomly.
	SessionSecret string
	RemoteAddress string
}

// signIn creates a session for the user that identify returns, or records the failure.
func (u UserService) signIn(ctx context.Context, v SignInRequest, method SignInMethod, identify func(Tx) (User, error)) error {
	err := u.Store.Update(ctx, func(tx Tx) error {
		user, err := identify(tx)
		if err != nil {
			return err
		}
		user.SignedInAt = tx.Now()
		tx.PutUser(user)
		token := issueToken(tx, SessionToken{SecretSHA256: chain.Sum([]byte(v.SessionSecret)), UserName: user.Name, Method: method}, SessionLifetime)
		tx.AppendRecord(newUserRecord(Session{user, token, v.RemoteAddress}.ToReviewer(), chain.UserSignedIn, user.Name), user.formatPermissions())
		return nil
	})
	if denied, ok := errors.AsType[DeniedError](err); ok {
		u.Store.RecordFailedSignIn(ctx, v.RemoteAddress, string(denied))
	}
	return err
}

// SignInByLink consumes a one-time link.
func (u UserService) SignInByLink(ctx context.Context, v SignInRequest, secret string) error {
	return u.signIn(ctx, v, MethodLink, func(tx Tx) (User, error) {
		user, link, valid := lookUpToken(tx, strings.TrimSpace(secret))
		if !valid || link.Method != "" {
			return user, DeniedError("this link has been used or has expired; `outseal login` makes a new one")
		}
		tx.DeleteToken(link.SecretSHA256)
		return user, nil
	})
}

// LoadSession returns the session for v.SessionSecret, with the user's current roles, not those at sign-in.
func (u UserService) LoadSession(ctx context.Context, v SignInRequest) (s Session, err error) {
	err = u.Store.View(ctx, func(t StoreReader) error {
		user, token, valid := lookUpToken(t, v.SessionSecret)
		if !valid || token.Method == "" {
			return ErrSignedOut
		}
		s = Session{user, token, v.RemoteAddress}
		return nil
	})
	return s, err
}

// SignOut ends a session.
func (u UserService) SignOut(ctx context.Context, s Session) error {
	return u.Store.Update(ctx, func(tx Tx) error {
		tx.DeleteToken(s.Token.SecretSHA256)
		tx.AppendRecord(newUserRecord(s.ToReviewer(), chain.UserSignedOut, s.Name), "")
		return nil
	})
}

// ListUsers returns every user who has been invited or has signed in.
func (u UserService) ListUsers(ctx context.Context) (users []User, err error) {
	err = u.Store.View(ctx, func(t StoreReader) error {
		users = t.ListUsers()
		return nil
	})
	return users, err
}

// RemoveUser deletes a user with their passkeys, links and sessions.
func (u UserService) RemoveUser(ctx context.Context, name string, by egress.Reviewer) error {
	return u.Store.Update(ctx, func(tx Tx) error {
		user, found := tx.GetUser(name)
		if !found {
			return nil
		}
		for _, key := range user.Passkeys {
			tx.AppendKeyRecord(newUserRecord(by, chain.PasskeyRemoved, name), key.Key)
		}
		for _, token := range tx.ListTokens() {
			if token.UserName == name {
				tx.DeleteToken(token.SecretSHA256)
			}
		}
		tx.DeleteUser(name)
		r := newUserRecord(by, chain.UserSignedOut, name)
		r.Cause = "removed"
		tx.AppendRecord(r, "")
		return nil
	})
}
