package fleet

import (
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"uuid"

	"golang.org/x/mod/sumdb/note"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

// PollRequest is the body of a long poll for requests.
type PollRequest struct {
	// InProgressIDs lists the requests that the sidecar is still executing. Any other request without a response is
	// redelivered.
	InProgressIDs []uuid.UUID `json:"busy,omitempty"`
	NoWait        bool        `json:"no_wait,omitempty"`
	// RecordCount is the sidecar's ledger size, from which the hub computes the replication lag.
	RecordCount uint64 `json:"size"`
}

// SignedCommand is the signed part of a request to one ledger. It contains no personal data, so both sides can store it
// permanently.
type SignedCommand struct {
	ID     uuid.UUID `json:"id"`
	Origin string    `json:"origin"`
	Op     string    `json:"op"`
	Author string    `json:"by,omitempty"`
	// Binding identifies the message content that a vote applies to.
	Binding     chain.Digest `json:"binding,omitzero"`
	ExpiresAt   time.Time    `json:"expires,omitzero"`
	InputDigest chain.Digest `json:"input_sha256"`
	// ReplyKey encrypts the result for the waiting caller, so that the database holds no plaintext mail.
	ReplyKey []byte `json:"reply_key,omitempty"`
}

// ApplyPolicyOp is the operation whose input is a PolicyVersion. Package admin declares the others.
const ApplyPolicyOp = "policy"

// PolicyVersion is a policy file from the hub.
type PolicyVersion struct {
	Number int64  `json:"Number"`
	Source []byte `json:"Source"`
}

// Request is an encoded SignedCommand with its input.
type Request struct {
	ID         uuid.UUID `json:"id"`
	SignedNote string    `json:"signed"`
	// Input is JSON prefixed with a salt, which prevents guessing it from its digest.
	Input []byte `json:"input"`
}

const (
	commandHeaderLine = "outseal order 1\n"
	saltBytes         = 16
)

// Sign salts input and returns the signed Request.
func (c SignedCommand) Sign(signer note.Signer, input []byte) (Request, error) {
	salted := append(make([]byte, saltBytes), input...)
	rand.Read(salted[:saltBytes])
	c.InputDigest = chain.Sum(salted)
	text, err := json.Marshal(c)
	if err != nil {
		return Request{}, err
	}
	signed, err := note.Sign(&note.Note{Text: commandHeaderLine + string(text) + "\n"}, signer)
	return Request{c.ID, string(signed), salted}, err
}

// StripSalt returns a Request's Input without its salt.
func StripSalt(salted []byte) json.RawMessage { return salted[min(saltBytes, len(salted)):] }

// Verify checks that hub signed the request for the ledger named origin, and returns its command and input.
func (r Request) Verify(hub note.Verifier, origin string) (o SignedCommand, input []byte, err error) {
	n, err := note.Open([]byte(r.SignedNote), note.VerifierList(hub))
	if err != nil {
		return o, nil, errors.New("the request is not signed by the hub that the token names")
	}
	text, hasHeading := strings.CutPrefix(n.Text, commandHeaderLine)
	if !hasHeading || json.Unmarshal([]byte(text), &o) != nil || o.ID != r.ID || o.InputDigest != chain.Sum(r.Input) || len(r.Input) < saltBytes {
		return o, nil, errors.New("the request is not what the hub signed")
	}
	if o.Origin != origin {
		return o, nil, fmt.Errorf("the request is for the ledger %s", o.Origin)
	}
	return o, StripSalt(r.Input), nil
}

// Response is the outcome of a Request.
type Response struct {
	EncryptedResult []byte         `json:"sealed,omitempty"`
	Failure         *admin.Failure `json:"failure,omitempty"`
}

var replyKEM = hpke.DHKEM(ecdh.X25519())

// NewReplyKey generates a key for SignedCommand.ReplyKey.
func NewReplyKey() (hpke.PrivateKey, error) { return replyKEM.GenerateKey() }

// EncryptResult encrypts result for c.ReplyKey. It returns nil if either is nil.
func (c SignedCommand) EncryptResult(result []byte) ([]byte, error) {
	if c.ReplyKey == nil || result == nil {
		return nil, nil
	}
	key, err := replyKEM.NewPublicKey(c.ReplyKey)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES256GCM(), c.ID[:], result)
}

// DecryptResult returns the plaintext result of the request id.
func (r Response) DecryptResult(key hpke.PrivateKey, id uuid.UUID) ([]byte, error) {
	return hpke.Open(key, hpke.HKDFSHA256(), hpke.AES256GCM(), id[:], r.EncryptedResult)
}
