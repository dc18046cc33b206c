// Package fleetsim simulates sidecars and a hub without storage or mail, for benchmarks and tests. Records, hash links and
// signatures have the real format.
package fleetsim

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"time"
	"uuid"

	"golang.org/x/mod/sumdb/note"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// Numbers of recipients, domains and agents in the simulated mail.
const (
	RecipientCount = 100_000
	DomainCount    = 1000
	AgentCount     = 20
)

// FormatRecipient returns the address of recipient n, which is below RecipientCount.
func FormatRecipient(n int) mime.Address {
	return mime.Address(fmt.Sprintf("person%d@customer%d.example", n, n%DomainCount))
}

// Sidecar is a simulated sidecar with one ledger registered at a hub.
type Sidecar struct {
	Client  *fleet.Client
	Version int64
	// PublicKey verifies the ledger's checkpoints.
	PublicKey string

	signer      note.Signer
	indexSecret fleet.IndexSecret
	tree        chain.Tree
	head        chain.Digest
}

// Join creates a ledger and registers it with the hub at url.
func Join(ctx context.Context, url string, token fleet.Token, transport http.RoundTripper) (*Sidecar, error) {
	s := &Sidecar{Client: &fleet.Client{URL: url, Token: token, Secret: rand.Text(), Transport: transport}}
	private, public, err := note.GenerateKey(rand.Reader, "outseal/"+uuid.New().String())
	if err != nil {
		return nil, err
	}
	if s.signer, err = note.NewSigner(private); err != nil {
		return nil, err
	}
	signed, err := s.signCheckpoint()
	if err != nil {
		return nil, err
	}
	response, err := s.Client.Join(ctx, fleet.JoinRequest{Key: public, Checkpoint: signed, Host: "simulated"})
	if err != nil {
		return nil, err
	}
	s.Version, s.PublicKey, s.indexSecret = response.Versions[0].ID, public, response.IndexSecret
	return s, nil
}

func (s *Sidecar) signCheckpoint() (string, error) {
	signed, err := chain.Checkpoint{Origin: s.signer.Name(), Size: s.tree.Size(), Root: s.tree.Root()}.Sign(s.signer)
	return string(signed), err
}

// RecordsPerMail counts the queued, sending and sent records of a message.
const RecordsPerMail = 3

// GenerateMailRecords returns the records of n messages that were allowed and sent.
func (s *Sidecar) GenerateMailRecords(n int) (records []chain.Record) {
	agent := fmt.Sprint("agent", s.Version%AgentCount)
	for range n {
		id := ledger.NewID()
		payload := chain.Sum(id[:])
		detailDigest := chain.Sum(payload[:])
		base := chain.Record{
			Agent: agent, Thread: ledger.NewID(), Message: id, RFCMessageID: id.String() + "@corp.example", Channel: "smtp",
			Seal: chain.SealedOnReceipt, PayloadSHA256: payload, EnvelopeSHA256: detailDigest,
		}
		queued, sending, sent := base, base, base
		queued.Type, queued.State, queued.Mailbox, queued.Size, queued.RecipientCount = chain.MessageQueued, "queued", "agent@corp.example", 4000, 1
		queued.ReceivedSHA256, queued.DetailSHA256, queued.Policy = payload, detailDigest, chain.Sum(nil)
		queued.Verdict, queued.DecidedBy, queued.DecidedFrom = "allow", "policy", chain.SystemActor
		sending.Type, sending.State, sending.WireSHA256, sending.Attempt = chain.MessageSending, "sending", payload, 1
		sent.Type, sent.State, sent.DetailSHA256, sent.Attempt, sent.Status = chain.MessageSent, "sent", detailDigest, 1, 250
		records = append(records, queued, sending, sent)
	}
	return records
}

// BuildBatch appends records to the ledger, and returns them as a batch to upload.
func (s *Sidecar) BuildBatch(records []chain.Record) (b *fleet.Batch, err error) {
	b = &fleet.Batch{AfterSeq: s.tree.Size(), IndexKeys: map[uuid.UUID][]int64{}}
	now := time.Now().UTC().Truncate(time.Microsecond)
	for _, r := range records {
		r.Version, r.Seq, r.ID, r.Parent, r.Time, r.Actor, r.Source = chain.Version, s.tree.Size()+1, ledger.NewID(), s.head, now, chain.SystemActor, chain.SourceObserved
		line, err := json.Marshal(&r)
		if err != nil {
			return nil, err
		}
		b.Lines, s.head = append(b.Lines, line), chain.HashRecord(line)
		s.tree.Append(s.head, nil)
		if r.IsFirstOfMessage() {
			to := FormatRecipient(mathrand.N(RecipientCount))
			b.IndexKeys[r.Message] = []int64{s.indexSecret.HashRecipient(to), s.indexSecret.HashDomain(to.Domain())}
		}
	}
	b.Checkpoint, err = s.signCheckpoint()
	return b, err
}

// UploadRecords returns once the hub has verified and committed records.
func (s *Sidecar) UploadRecords(ctx context.Context, records []chain.Record) error {
	b, err := s.BuildBatch(records)
	if err == nil {
		_, err = s.Client.UploadBatch(ctx, s.Version, b)
	}
	return err
}
