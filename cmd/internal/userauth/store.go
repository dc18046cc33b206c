package userauth

import (
	"context"
	"time"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
)

// Store persists users and their tokens. It holds all sign-in state, so any number of consoles can share one.
type Store interface {
	View(ctx context.Context, fn func(StoreReader) error) error
	// Update commits fn's changes and records together, one Update at a time.
	Update(ctx context.Context, fn func(Tx) error) error
	// ComputeMAC returns the MAC of text under the store's secret.
	ComputeMAC(text string) []byte
	// RecordFailedSignIn records a failed sign-in. Repeated failures must not fill the store.
	RecordFailedSignIn(ctx context.Context, address, reason string)
}

// StoreReader reads a Store.
type StoreReader interface {
	Now() time.Time
	GetUser(name string) (User, bool)
	ListUsers() []User
	GetToken(secret chain.Digest) (SessionToken, bool)
	ListTokens() []SessionToken
}

// Tx is a read-write transaction on a Store.
type Tx interface {
	StoreReader
	PutUser(User)
	DeleteUser(name string)
	PutToken(SessionToken)
	DeleteToken(secret chain.Digest)
	// AppendRecord appends r, with note if that is not empty.
	AppendRecord(r chain.Record, note string)
	// AppendKeyRecord appends a record whose detail is the key's document, and returns its seq.
	AppendKeyRecord(r chain.Record, key passkey.Key) uint64
}

// User is an account that can sign in.
type User struct {
	Principal
	// SSO users get their roles from the provider, and so sign in only through it.
	SSO bool `json:"sso,omitempty"`
	// Subject is the provider's stable ID for the user. An email address can be reassigned.
	Subject    string    `json:"subject,omitempty"`
	Passkeys   []Passkey `json:"passkeys,omitempty"`
	SignedInAt time.Time `json:"signed_in,omitzero"`
}

// Passkey is an enrolled key.
type Passkey struct {
	passkey.Key
	Label        string    `json:"label"`
	EnrolledAt   time.Time `json:"enrolled"`
	EnrolmentSeq uint64    `json:"enrolment"`
	// LastChallengeTime is the issue time of the last sign-in challenge that the key signed.
	LastChallengeTime time.Time `json:"answered,omitzero"`
}

// SignInMethod is the authentication method of a session.
type SignInMethod string

// Sign-in methods.
const (
	MethodLink    SignInMethod = "one-time link"
	MethodPasskey SignInMethod = "passkey"
	MethodSSO     SignInMethod = "single sign-on"
)

// SessionToken is a one-time link or, if it has a Method, a session. Only the digest of its secret is stored.
type SessionToken struct {
	SecretSHA256 chain.Digest `json:"secret_sha256"`
	UserName     string       `json:"user"`
	Method       SignInMethod `json:"method,omitempty"`
	IssuedAt     time.Time    `json:"issued"`
	ExpiresAt    time.Time    `json:"expires"`
}
