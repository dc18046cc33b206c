package userauth

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
)

const (
	challengeLifetime = 5 * time.Minute
	// maxSignInAge limits passkey changes to recent sign-ins. Otherwise an unattended browser could remove its user's
	// passkey and approve without it.
	maxSignInAge = 10 * time.Minute
	maxPasskeys  = 10
)

// PasskeyResponse is a browser's response to a WebAuthn challenge.
type PasskeyResponse struct {
	ID []byte `json:"id"`
	passkey.Response
}

// RelyingParty is the origin and host required for a WebAuthn ceremony.
type RelyingParty struct {
	// Origin includes the port. Pages on other ports can use the same passkeys.
	Origin string
	Host   string
}

func (p RelyingParty) checkOrigin(a PasskeyResponse) error {
	if a.Origin() != p.Origin {
		return DeniedError("the passkey was not used on " + p.Origin)
	}
	return nil
}

// NewChallenge returns a challenge for sign-in or, given a session, for passkey enrolment. It is a timestamp with a MAC, so
// creating one stores nothing.
func (u UserService) NewChallenge(ctx context.Context, s Session) (challenge []byte, err error) {
	err = u.Store.View(ctx, func(t StoreReader) error {
		challenge = u.computeChallenge(t.Now(), s)
		return nil
	})
	return challenge, err
}

func (u UserService) computeChallenge(issuedAt time.Time, s Session) []byte {
	mac := u.Store.ComputeMAC(fmt.Sprint("challenge ", issuedAt.UnixMicro(), " ", s.Token.SecretSHA256))
	return append(binary.BigEndian.AppendUint64(nil, uint64(issuedAt.UnixMicro())), mac...)
}

// verifyChallenge checks the MAC and age of challenge, and returns its issue time.
func (u UserService) verifyChallenge(challenge []byte, s Session, now time.Time) (time.Time, error) {
	if len(challenge) > 8 {
		issuedAt := time.UnixMicro(int64(binary.BigEndian.Uint64(challenge)))
		if hmac.Equal(challenge, u.computeChallenge(issuedAt, s)) && now.Sub(issuedAt).Abs() < challengeLifetime {
			return issuedAt, nil
		}
	}
	return time.Time{}, DeniedError("the passkey's challenge has expired; try again")
}

func (u User) findPasskeyIndex(id []byte) int {
	return slices.IndexFunc(u.Passkeys, func(k Passkey) bool { return bytes.Equal(k.ID, id) })
}

func findPasskeyOwner(t StoreReader, id []byte) (User, *Passkey) {
	for _, user := range t.ListUsers() {
		if i := user.findPasskeyIndex(id); i >= 0 {
			return user, &user.Passkeys[i]
		}
	}
	return User{}, nil
}

// SignInByPasskey accepts a response to a challenge from NewChallenge, at most once.
func (u UserService) SignInByPasskey(ctx context.Context, v SignInRequest, party RelyingParty, a PasskeyResponse) error {
	return u.signIn(ctx, v, MethodPasskey, func(tx Tx) (User, error) {
		issuedAt, err := u.verifyChallenge(a.Challenge(), Session{}, tx.Now())
		if err := cmp.Or(err, party.checkOrigin(a)); err != nil {
			return User{}, err
		}
		user, key := findPasskeyOwner(tx, a.ID)
		if key == nil {
			return user, DeniedError("this passkey is not enrolled here")
		}
		if err := key.VerifySignature(a.Response, a.Challenge()); err != nil {
			return user, DeniedError(err.Error())
		}
		if user.SSO {
			return user, DeniedError("your passkey signs approvals; sign in with single sign-on")
		}
		if !issuedAt.After(key.LastChallengeTime) {
			return user, DeniedError("this passkey's answer has been used; try again")
		}
		key.LastChallengeTime = issuedAt
		return user, nil
	})
}

// CheckPasskeyChange returns an error if the session may not add or remove a passkey.
func (s Session) CheckPasskeyChange(now time.Time) error {
	if len(s.Passkeys) > 0 && now.Sub(s.Token.IssuedAt) > maxSignInAge {
		return DeniedError("sign out and in again to change your passkeys")
	}
	return nil
}

func (u UserService) updatePasskeys(ctx context.Context, s Session, change func(Tx, *User) error) error {
	return u.Store.Update(ctx, func(tx Tx) error {
		var found bool
		if s.User, found = tx.GetUser(s.Name); !found {
			return ErrSignedOut
		}
		if err := s.CheckPasskeyChange(tx.Now()); err != nil {
			return err
		}
		err := change(tx, &s.User)
		tx.PutUser(s.User)
		return err
	})
}

// EnrolPasskey adds the passkey that was created in response to the session's challenge.
func (u UserService) EnrolPasskey(ctx context.Context, s Session, party RelyingParty, a PasskeyResponse, label string) error {
	key, registrationErr := passkey.VerifyRegistration(party.Host, a.ID, a.Response, a.Challenge())
	return u.updatePasskeys(ctx, s, func(tx Tx, user *User) error {
		_, err := u.verifyChallenge(a.Challenge(), s, tx.Now())
		if err := cmp.Or(err, party.checkOrigin(a), registrationErr); err != nil {
			return DeniedError(err.Error())
		}
		if _, existing := findPasskeyOwner(tx, a.ID); existing != nil {
			return DeniedError("this passkey is already enrolled")
		}
		if len(user.Passkeys) == maxPasskeys {
			return DeniedError(fmt.Sprintf("you have %d passkeys; remove one first", maxPasskeys))
		}
		user.Passkeys = append(user.Passkeys, Passkey{
			Key: key, Label: fmt.Sprintf("%.60s", cmp.Or(strings.TrimSpace(label), "Passkey")), EnrolledAt: tx.Now(),
			EnrolmentSeq: tx.AppendKeyRecord(newUserRecord(s.ToReviewer(), chain.PasskeyEnrolled, s.Name), key),
		})
		return nil
	})
}

// RemovePasskey removes the session user's passkey whose EnrolmentSeq is enrolment.
func (u UserService) RemovePasskey(ctx context.Context, s Session, enrolment uint64) error {
	return u.updatePasskeys(ctx, s, func(tx Tx, user *User) error {
		if i := slices.IndexFunc(user.Passkeys, func(k Passkey) bool { return k.EnrolmentSeq == enrolment }); i >= 0 {
			tx.AppendKeyRecord(newUserRecord(s.ToReviewer(), chain.PasskeyRemoved, s.Name), user.Passkeys[i].Key)
			user.Passkeys = slices.Delete(user.Passkeys, i, i+1)
		}
		return nil
	})
}

// BuildAssertion binds a response to one of the user's passkeys. The gate verifies the signature.
func (u User) BuildAssertion(party RelyingParty, a PasskeyResponse, statements []chain.Digest) (*passkey.Assertion, error) {
	i := u.findPasskeyIndex(a.ID)
	if i < 0 {
		return nil, DeniedError("this needs the signature of one of your passkeys")
	}
	key := u.Passkeys[i]
	return &passkey.Assertion{Key: key.Key, EnrolmentSeq: key.EnrolmentSeq, Statements: statements, Response: a.Response}, party.checkOrigin(a)
}
