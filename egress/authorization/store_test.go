package authorization

import (
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

func TestAuthorizationMatchesOnceUntilExpiry(t *testing.T) {
	requireNoError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	l, err := ledger.Open(t.TempDir(), ledger.Options{CreateIfMissing: true, FS: vfs.NewMem()})
	requireNoError(err)
	defer func() { requireNoError(l.Close()) }()
	raw, canonical, other, now := chain.Sum([]byte("a\n")), chain.Sum([]byte("a\r\n")), chain.Sum([]byte("b")), l.Now()
	a := Authorization{
		ID: ledger.NewID(), Agent: "agent", RawDigest: raw, PayloadDigest: canonical, TargetKey: ledger.IndexKey{1}, MessageIDKey: ledger.IndexKey{2}, ExpiresAt: now.Add(time.Hour),
	}
	targets := []ledger.IndexKey{a.TargetKey}
	exact := Submission{RawDigest: raw, PayloadDigest: canonical, TargetKeys: targets, AuthorizationID: a.ID.String()}
	cached, err := NewStore(l)
	requireNoError(err)
	requireNoError(l.Update(t.Context(), func(tx *ledger.Tx) error { cached.insert(tx, a); return nil }))
	assertMatch := func(name string, at time.Time, agent string, submission Submission, expected MatchResult) {
		t.Helper()
		reloaded, err := NewStore(l)
		requireNoError(err)
		for _, set := range []*Store{cached, reloaded} {
			actual, referenced := set.Match(at, agent, submission)
			if actual != expected || (referenced.ID == a.ID) != (expected == MatchExact || expected == MatchAltered) {
				t.Errorf("%s: result %d for authorization %s, expected %d", name, actual, referenced.ID, expected)
			}
		}
	}
	for name, c := range map[string]struct {
		submission Submission
		expected   MatchResult
	}{
		"exact":           {exact, MatchExact},
		"canonical form":  {Submission{RawDigest: canonical, PayloadDigest: canonical, TargetKeys: targets}, MatchExact},
		"other envelope":  {Submission{RawDigest: raw, PayloadDigest: canonical, TargetKeys: []ledger.IndexKey{{9}}}, MatchAltered},
		"same Message-ID": {Submission{RawDigest: other, PayloadDigest: other, TargetKeys: targets, MessageIDKey: a.MessageIDKey}, MatchAltered},
		"same id":         {Submission{RawDigest: other, PayloadDigest: other, TargetKeys: targets, AuthorizationID: a.ID.String()}, MatchAltered},
		"match by target": {Submission{RawDigest: other, PayloadDigest: other, TargetKeys: targets, MatchByTarget: true}, MatchAltered},
		"unrelated":       {Submission{RawDigest: other, PayloadDigest: other, TargetKeys: targets}, MatchNotFound},
		"malformed id":    {Submission{RawDigest: raw, PayloadDigest: canonical, TargetKeys: targets, AuthorizationID: "x"}, MatchUsedOrExpired},
	} {
		assertMatch(name, now, "agent", c.submission, c.expected)
	}
	assertMatch("other agent", now, "other", Submission{RawDigest: raw, PayloadDigest: canonical, TargetKeys: targets}, MatchNoneOpen)
	assertMatch("expired", a.ExpiresAt, "agent", exact, MatchUsedOrExpired)
	if before, after := cached.listExpired(a.ExpiresAt.Add(-1), 10), cached.listExpired(a.ExpiresAt, 10); len(before) != 0 || len(after) != 1 {
		t.Errorf("listExpired returned %d authorizations before the expiry and %d at it", len(before), len(after))
	}
	requireNoError(l.Update(t.Context(), func(tx *ledger.Tx) error { cached.Close(tx, a); return nil }))
	assertMatch("used", now, "agent", exact, MatchUsedOrExpired)
}
