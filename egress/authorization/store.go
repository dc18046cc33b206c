// Package authorization creates, matches and expires single-use pre-authorizations.
package authorization

import (
	"math"
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// Authorization is an open pre-authorization of specific bytes for a specific destination.
type Authorization struct {
	ID    uuid.UUID `json:"id"`
	Agent string    `json:"agent"`
	// RawDigest and PayloadDigest are the SHA-256 of the raw and canonical bytes.
	RawDigest     chain.Digest `json:"digest"`
	PayloadDigest chain.Digest `json:"payload"`
	// TargetKey is the HMAC of the envelope, or of a request's method and URL.
	TargetKey ledger.IndexKey `json:"target"`
	// MessageIDKey is the HMAC of the Message-ID, or zero.
	MessageIDKey ledger.IndexKey `json:"message_id"`
	ExpiresAt    time.Time       `json:"expires"`
}

// Submission contains the message values that are matched against authorizations.
type Submission struct {
	RawDigest, PayloadDigest chain.Digest
	// TargetKeys lists the target keys under which the destination could have been authorized.
	TargetKeys   []ledger.IndexKey
	MessageIDKey ledger.IndexKey
	// AuthorizationID is the id that the agent supplied, if any.
	AuthorizationID string
	// MatchByTarget treats an authorization with the same target as referenced by the submission.
	MatchByTarget bool
}

// MatchResult is the result of matching a message against its agent's open authorizations.
type MatchResult int

// The match results.
const (
	// MatchNoneOpen means that the agent has no open authorization.
	MatchNoneOpen MatchResult = iota
	// MatchNotFound means that the message matches none of the open authorizations.
	MatchNotFound
	// MatchExact means the same bytes and the same destination.
	MatchExact
	// MatchAltered means that the message references an authorization but differs from it.
	MatchAltered
	// MatchUsedOrExpired means that the message references an authorization that is not open.
	MatchUsedOrExpired
)

// emptyDigest is the digest of an empty body, which many unrelated requests have.
var emptyDigest = chain.Sum(nil)

var authorizationTable = ledger.NewTable[Authorization]("authorization")

// Store caches the ledger's open authorizations in memory. Call its methods, except Create, only inside transactions.
type Store struct {
	ledger  *ledger.Ledger
	byAgent map[string][]Authorization
}

// NewStore reads the open authorizations of l.
func NewStore(l *ledger.Ledger) (*Store, error) {
	s := &Store{l, map[string][]Authorization{}}
	return s, l.View(func(r *ledger.Reader) error {
		for _, a := range authorizationTable.Scan(r, nil, ledger.Ascending) {
			s.byAgent[a.Agent] = append(s.byAgent[a.Agent], a)
		}
		return nil
	})
}

// IsOpen reports whether id is an open authorization.
func IsOpen(r *ledger.Reader, id uuid.UUID) bool {
	_, found := authorizationTable.Get(r, id[:])
	return found
}

// CountOpen returns the number of open authorizations of agent.
func (s *Store) CountOpen(agent string) int { return len(s.byAgent[agent]) }

func (s *Store) insert(tx *ledger.Tx, a Authorization) {
	authorizationTable.Put(tx, a.ID[:], a)
	tx.OnApplied(func() { s.byAgent[a.Agent] = append(s.byAgent[a.Agent], a) })
}

// Close removes an authorization that was used or has expired.
func (s *Store) Close(tx *ledger.Tx, a Authorization) {
	authorizationTable.Delete(tx, a.ID[:])
	tx.OnApplied(func() {
		s.byAgent[a.Agent] = slices.DeleteFunc(s.byAgent[a.Agent], func(b Authorization) bool { return b.ID == a.ID })
	})
}

// listExpired returns up to limit authorizations that expire no later than now.
func (s *Store) listExpired(now time.Time, limit int) []Authorization {
	var due []Authorization
	for _, open := range s.byAgent {
		for _, a := range open {
			if len(due) < limit && !now.Before(a.ExpiresAt) {
				due = append(due, a)
			}
		}
	}
	return due
}

// Match returns the result for c, and the authorization that c matches or references.
func (s *Store) Match(now time.Time, agent string, c Submission) (MatchResult, Authorization) {
	result, referenced := MatchNoneOpen, Authorization{}
	requestedID, _ := uuid.Parse(c.AuthorizationID) // A malformed id matches no authorization.
	for _, a := range s.byAgent[agent] {
		if !now.Before(a.ExpiresAt) || c.AuthorizationID != "" && a.ID != requestedID {
			continue
		}
		sameBytes := a.RawDigest == c.RawDigest || a.RawDigest == c.PayloadDigest || a.PayloadDigest == c.PayloadDigest
		sameTarget := slices.Contains(c.TargetKeys, a.TargetKey)
		switch {
		case sameBytes && sameTarget:
			return MatchExact, a
		case sameBytes && c.RawDigest != emptyDigest || sameTarget && c.MatchByTarget,
			a.ID == requestedID || a.MessageIDKey != (ledger.IndexKey{}) && a.MessageIDKey == c.MessageIDKey:
			result, referenced = MatchAltered, a
		case result == MatchNoneOpen:
			result = MatchNotFound
		}
	}
	if c.AuthorizationID != "" && result == MatchNoneOpen {
		return MatchUsedOrExpired, referenced
	}
	return result, referenced
}

// CloseExpired closes one batch of expired authorizations, and returns their count.
func (s *Store) CloseExpired(tx *ledger.Tx) int {
	due := s.listExpired(tx.Now(), egress.MaintenanceBatchSize)
	for _, a := range due {
		s.Close(tx, a)
		tx.Append(chain.Record{Type: chain.AuthorizationExpired, Agent: a.Agent, Authorization: a.ID})
	}
	return len(due)
}

// Revoke closes the open authorizations that match, and records cause.
func (s *Store) Revoke(tx *ledger.Tx, cause egress.Cause, matches func(Authorization) bool) (revokedCount int) {
	for _, a := range s.listExpired(tx.Now().AddDate(100, 0, 0), math.MaxInt) {
		if matches(a) {
			s.Close(tx, a)
			tx.Append(chain.Record{Type: chain.AuthorizationExpired, Agent: a.Agent, Authorization: a.ID, Cause: string(cause)})
			revokedCount++
		}
	}
	return revokedCount
}
