// Package fleet defines the wire protocol between a sidecar and a hub, and its HTTP client.
package fleet

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"uuid"

	"golang.org/x/mod/sumdb/note"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// Size limits of a sidecar's requests.
const (
	MaxBatchRecords  = 5000
	MaxBatchBytes    = 8 << 20
	MaxResponseBytes = 256 << 20
	// MaxSmallBodyBytes bounds a JoinRequest and a PollRequest.
	MaxSmallBodyBytes = 256 << 10
)

// PollTimeout is how long the hub holds an idle poll open. It is shorter than the idle timeouts of common proxies.
const PollTimeout = 25 * time.Second

const (
	// PathPrefix starts the URL path of every request.
	PathPrefix = "/fleet/v1/"
	// SecretHeader carries a secret derived from the ledger's data directory, so that sidecars that share a token cannot
	// impersonate each other.
	SecretHeader = "Outseal-Ledger-Secret"
)

// Token authorizes a sidecar to join. It includes the hub's key, so that an intermediary cannot forge commands.
type Token struct{ Secret, HubKey string }

// Encode returns the token as `outseal hub enroll` prints it.
func (t Token) Encode() string { return t.Secret + ":" + t.HubKey }

// ParseToken is the inverse of Token.Encode. Its error does not include text.
func ParseToken(text string) (Token, error) {
	secret, key, _ := strings.Cut(text, ":")
	if _, err := note.NewVerifier(key); err != nil {
		return Token{}, errors.New("the value is not a whole token as `outseal hub enroll` prints it")
	}
	return Token{secret, key}, nil
}

// JoinRequest registers a ledger and requests the hub's versions of it.
type JoinRequest struct {
	Key        string `json:"key"`
	Checkpoint string `json:"checkpoint"`
	Host       string `json:"host"`
	// HasDiverged means that none of the hub's versions is a prefix of the ledger.
	HasDiverged bool `json:"diverged,omitempty"`
}

// JoinResponse is the response to a JoinRequest.
type JoinResponse struct {
	// Versions has multiple elements after a fork or a rollback.
	Versions    []LedgerVersion `json:"versions"`
	IndexSecret IndexSecret     `json:"term_key"`
}

// LedgerVersion is the replicated part of one history of a ledger.
type LedgerVersion struct {
	ID int64 `json:"id"`
	chain.Checkpoint
}

// Batch holds the records that follow sequence number AfterSeq.
type Batch struct {
	AfterSeq   uint64 `json:"after"`
	Checkpoint string `json:"checkpoint"`
	// ConsistencyProof proves that Checkpoint covers the batch when it extends past the batch's end.
	ConsistencyProof []chain.Digest `json:"growth,omitempty"`
	// IndexKeys has the HMACs of the recipients and domains of each message that the batch creates.
	IndexKeys map[uuid.UUID][]int64 `json:"terms,omitempty"`
	// Retention is set when the batch records that old mail was erased.
	Retention *Retention `json:"retention,omitempty"`
	Lines     [][]byte   `json:"-"`
}

// Retention reports that, of the messages with IDs below BeforeID, only RetainedIDs still have content.
type Retention struct {
	BeforeID    uuid.UUID   `json:"before"`
	RetainedIDs []uuid.UUID `json:"kept,omitempty"`
}

// Encode writes one line of JSON, and then the records exactly as stored.
func (b *Batch) Encode() ([]byte, error) {
	head, err := json.Marshal(b)
	return bytes.Join(append([][]byte{head}, b.Lines...), []byte("\n")), err
}

// DecodeBatch is the inverse of Batch.Encode.
func DecodeBatch(body []byte) (b Batch, err error) {
	head, lines, _ := bytes.Cut(body, []byte("\n"))
	if err := json.Unmarshal(head, &b); err != nil {
		return b, fmt.Errorf("the batch's first line: %w", err)
	}
	b.Lines = bytes.SplitN(lines, []byte("\n"), MaxBatchRecords+1)
	if len(lines) == 0 || len(b.Lines) > MaxBatchRecords {
		return b, fmt.Errorf("a batch has from 1 to %d records", MaxBatchRecords)
	}
	for _, line := range b.Lines {
		if len(line) > chain.MaxRecordBytes {
			return b, fmt.Errorf("a record has at most %d bytes", chain.MaxRecordBytes)
		}
	}
	return b, nil
}

// BatchResponse acknowledges a committed Batch.
type BatchResponse struct {
	// Cosignature is the hub's signature line for the checkpoint, if the batch ends at that checkpoint.
	Cosignature string `json:"cosignature,omitempty"`
	// IsDisputed means that Cosignature is empty because the hub has cosigned another history.
	IsDisputed bool `json:"disputed,omitempty"`
}

// IndexSecret is the HMAC secret for blind index keys, so that the hub's index contains no addresses.
type IndexSecret []byte

func (s IndexSecret) computeKey(kind, value string) int64 {
	mac := hmac.New(sha256.New, s)
	mac.Write([]byte(kind + "\x00" + value))
	return int64(binary.BigEndian.Uint64(mac.Sum(nil)))
}

// HashRecipient returns the index key of recipient a.
func (s IndexSecret) HashRecipient(a mime.Address) int64 { return s.computeKey("to", a.Key()) }

// HashDomain returns the index key of domain, which must be normalized by mime.DomainKey.
func (s IndexSecret) HashDomain(domain string) int64 { return s.computeKey("domain", domain) }

// HashMessageID returns the index key of a Message-ID, with or without angle brackets.
func (s IndexSecret) HashMessageID(id string) int64 {
	return s.computeKey("message-id", strings.Trim(id, "<> \t"))
}

// HashDigest returns the index key of a received, payload or wire digest.
func (s IndexSecret) HashDigest(d chain.Digest) int64 { return s.computeKey("digest", string(d[:])) }
