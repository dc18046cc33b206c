package userauth_test

import (
	"crypto/rand"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

type userFixture struct {
	userauth.UserService
	t       *testing.T
	ledger  *ledger.Ledger
	elapsed atomic.Int64
}

func newUserFixture(t *testing.T) *userFixture {
	f, startTime := &userFixture{t: t}, time.Now().Truncate(time.Second)
	services := gatetest.OpenServices(t, t.TempDir(), ledger.Options{Now: func() time.Time { return startTime.Add(time.Duration(f.elapsed.Load())) }}, "")
	f.Store, f.ledger = userauth.LedgerStore{Ledger: services.Ledger, Events: services.Events}, services.Ledger
	return f
}

func (f *userFixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *userFixture) issueLink(p userauth.Principal) string {
	f.t.Helper()
	link, _, err := f.InviteUser(f.t.Context(), userauth.Invitation{Principal: p, DefaultRole: admin.RoleApprover, InvitedBy: egress.Reviewer{Name: "admin"}})
	f.requireNoError(err)
	return link
}

// redeemLink returns the secret of the new session.
func (f *userFixture) redeemLink(link string) (string, error) {
	secret := rand.Text()
	return secret, f.SignInByLink(f.t.Context(), userauth.SignInRequest{SessionSecret: secret, RemoteAddress: "127.0.0.1:1234"}, link)
}

func (f *userFixture) createSession(name string) string {
	f.t.Helper()
	secret, err := f.redeemLink(f.issueLink(userauth.Principal{Name: name}))
	f.requireNoError(err)
	return secret
}

func (f *userFixture) assertSession(secret string, expected error) userauth.Session {
	f.t.Helper()
	session, err := f.LoadSession(f.t.Context(), userauth.SignInRequest{SessionSecret: secret})
	if !errors.Is(err, expected) {
		f.t.Errorf("LoadSession returned %v, expected %v", err, expected)
	}
	return session
}

func (f *userFixture) assertLinkDenied(link string) {
	f.t.Helper()
	secret, err := f.redeemLink(link)
	if _, ok := errors.AsType[userauth.DeniedError](err); !ok {
		f.t.Errorf("SignInByLink returned %v, expected a DeniedError", err)
	}
	f.assertSession(secret, userauth.ErrSignedOut)
}

func TestInvitationUpdatesPermissionsOfOpenSession(t *testing.T) {
	f := newUserFixture(t)
	secret := f.createSession("User")
	approver, auditor, finance := []admin.Role{admin.RoleApprover}, []admin.Role{admin.RoleAuditor}, []string{"finance"}
	for _, c := range []struct{ invited, expected userauth.Principal }{
		{userauth.Principal{Name: "USER", Groups: finance}, userauth.Principal{Name: "user", Roles: approver, Groups: finance}},
		{userauth.Principal{Name: "user", Roles: auditor}, userauth.Principal{Name: "user", Roles: auditor, Groups: finance}},
		{userauth.Principal{Name: "user", Groups: []string{}}, userauth.Principal{Name: "user", Roles: auditor}},
	} {
		f.issueLink(c.invited)
		if actual := f.assertSession(secret, nil).Principal; !reflect.DeepEqual(actual, c.expected) {
			t.Errorf("invitation %+v: principal %+v, expected %+v", c.invited, actual, c.expected)
		}
	}
	for _, name := range []string{"", "user@example.com", "sso:subject"} {
		if _, _, err := f.InviteUser(t.Context(), userauth.Invitation{Principal: userauth.Principal{Name: name}}); err == nil {
			t.Errorf("InviteUser accepted the name %q", name)
		}
	}
}

func TestLinkIsRedeemedOnceUnderConcurrency(t *testing.T) {
	f := newUserFixture(t)
	link := f.issueLink(userauth.Principal{Name: "user"})
	var successCount atomic.Int32
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if _, err := f.redeemLink(link); err == nil {
				successCount.Add(1)
			}
		})
	}
	wg.Wait()
	if successCount.Load() != 1 {
		t.Errorf("the link was redeemed %d times", successCount.Load())
	}
}

func TestLinksAndSessionsAreNotInterchangeable(t *testing.T) {
	f := newUserFixture(t)
	f.assertSession(f.issueLink(userauth.Principal{Name: "user"}), userauth.ErrSignedOut)
	f.assertLinkDenied(f.createSession("user"))
}

func TestLinksAndSessionsExpire(t *testing.T) {
	f := newUserFixture(t)
	secret, first, second := f.createSession("user"), f.issueLink(userauth.Principal{Name: "user"}), f.issueLink(userauth.Principal{Name: "user"})
	f.elapsed.Store(int64(15*time.Minute - time.Second))
	_, err := f.redeemLink(first)
	f.requireNoError(err)
	f.elapsed.Store(int64(15 * time.Minute))
	f.assertLinkDenied(second)
	f.elapsed.Store(int64(12*time.Hour - time.Second))
	f.assertSession(secret, nil)
	f.elapsed.Store(int64(12 * time.Hour))
	f.assertSession(secret, userauth.ErrSignedOut)
}

func TestSignOutEndsSingleSessionAndRecordsEvents(t *testing.T) {
	f := newUserFixture(t)
	other := f.createSession("user")
	firstSeq := f.ledger.Size() + 1
	secret := f.createSession("user")
	f.assertLinkDenied("invalid")
	f.requireNoError(f.SignOut(t.Context(), f.assertSession(secret, nil)))
	f.assertSession(secret, userauth.ErrSignedOut)
	f.assertSession(other, nil)
	var actual []chain.Type
	f.requireNoError(f.ledger.ScanRecords(t.Context(), firstSeq, f.ledger.Size(), func(_ uint64, line []byte) error {
		record, err := chain.ParseRecord(line)
		actual = append(actual, record.Type)
		return err
	}))
	if expected := []chain.Type{chain.LoginLinkIssued, chain.UserSignedIn, chain.InputRejected, chain.UserSignedOut}; !slices.Equal(actual, expected) {
		t.Errorf("record types %v, expected %v", actual, expected)
	}
}

func TestRemoveUserRevokesTokensPermanently(t *testing.T) {
	f := newUserFixture(t)
	secret, link, other := f.createSession("user"), f.issueLink(userauth.Principal{Name: "user"}), f.createSession("other")
	f.requireNoError(f.RemoveUser(t.Context(), "user", egress.Reviewer{Name: "admin"}))
	if users, err := f.ListUsers(t.Context()); err != nil || len(users) != 1 || users[0].Name != "other" {
		t.Errorf("ListUsers = %+v, %v", users, err)
	}
	// A new account with the same name must not inherit the tokens.
	f.issueLink(userauth.Principal{Name: "user"})
	f.assertSession(secret, userauth.ErrSignedOut)
	f.assertLinkDenied(link)
	f.assertSession(other, nil)
}
