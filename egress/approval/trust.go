package approval

import (
	"context"
	"fmt"
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// TrustedRecipient is a reviewer's permission for an agent to send to an address without a new-recipient hold. Other rules
// still apply.
type TrustedRecipient struct {
	// ID is the ID of the record that owns the address as its detail.
	ID    uuid.UUID `json:"id"`
	Agent string    `json:"agent"`
	// Address is not stored here, and is empty once erased.
	Address      mime.Address `json:"address,omitempty"`
	By           string       `json:"by"`
	Since        time.Time    `json:"since"`
	DetailSHA256 chain.Digest `json:"detail_sha256"`
}

type trustDetail struct {
	Address mime.Address `json:"address"`
}

var trustTable = ledger.NewTable[TrustedRecipient]("trust").WithBloomFilter()

func deriveTrustKey(r *ledger.Reader, agent string, a mime.Address) []byte {
	indexKey := r.ComputeIndexKey("trust", agent, a.Key())
	return indexKey[:]
}

// FilterTrustedRecipients returns the recipients that are trusted for agent.
func FilterTrustedRecipients(r *ledger.Reader, agent string, recipients []mime.Address) (trusted []mime.Address) {
	for _, to := range recipients {
		if _, found := trustTable.Get(r, deriveTrustKey(r, agent, to)); found {
			trusted = append(trusted, to)
		}
	}
	return trusted
}

// trustRecipients accepts only recipients of the item, and only once it is released: one vote of a quorum must not exempt
// the next message.
func trustRecipients(tx *ledger.Tx, it *item.Item, reviewer egress.Reviewer, addresses []mime.Address) error {
	if it.State != item.Queued {
		return fmt.Errorf("%w: a recipient can be trusted only with the approval that releases the message", egress.ErrInvalid)
	}
	envelope, err := queue.LoadEnvelope(&tx.Reader, it)
	if err != nil {
		return err
	}
	for _, a := range addresses {
		if !slices.ContainsFunc(envelope.To, func(to mime.Address) bool { return to.Key() == a.Key() }) {
			return fmt.Errorf("%w: %s is not a recipient of the message", egress.ErrInvalid, a)
		}
		r := reviewer.NewTypedRecord(chain.RecipientTrusted)
		r.ID, r.Agent, r.Ref = ledger.NewID(), it.Agent, it.ID
		r.DetailSHA256 = ledger.PutJSON(tx, r.ID, trustDetail{a})
		trustTable.Put(tx, deriveTrustKey(&tx.Reader, it.Agent, a), TrustedRecipient{
			ID: r.ID, Agent: it.Agent, By: reviewer.Name, Since: tx.Now(), DetailSHA256: r.DetailSHA256,
		})
		tx.Append(r)
	}
	return nil
}

// ListTrustedRecipients lists the trusted recipients, oldest first.
func ListTrustedRecipients(r *ledger.Reader) (trusts []TrustedRecipient) {
	for _, t := range trustTable.Scan(r, nil, ledger.Ascending) {
		if detail, err := ledger.ReadJSON[trustDetail](r, t.ID, t.DetailSHA256); err == nil {
			t.Address = detail.Address
		}
		trusts = append(trusts, t)
	}
	slices.SortFunc(trusts, func(a, b TrustedRecipient) int { return a.Since.Compare(b.Since) })
	return trusts
}

// RevokeTrust deletes the trusted recipient entry id.
func (s *Service) RevokeTrust(ctx context.Context, id uuid.UUID, reviewer egress.Reviewer) error {
	return s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		for key, t := range trustTable.Scan(&tx.Reader, nil, ledger.Ascending) {
			if t.ID == id {
				DeleteTrust(tx, key, reviewer, "")
				return nil
			}
		}
		return fmt.Errorf("%w: no trusted recipient has id %s", egress.ErrInvalid, id)
	})
}

// DeleteTrust deletes the trusted recipient entry with key, and records its revocation.
func DeleteTrust(tx *ledger.Tx, key []byte, reviewer egress.Reviewer, cause egress.Cause) {
	t, _ := trustTable.Get(&tx.Reader, key)
	trustTable.Delete(tx, key)
	r := reviewer.NewTypedRecord(chain.TrustRevoked)
	r.Agent, r.Ref, r.Cause = t.Agent, t.ID, string(cause)
	tx.Append(r)
}

// LoadTrustKeys maps the owner of each trusted address to its key for DeleteTrust.
func LoadTrustKeys(r *ledger.Reader) map[uuid.UUID][]byte {
	keys := map[uuid.UUID][]byte{}
	for key, t := range trustTable.Scan(r, nil, ledger.Ascending) {
		keys[t.ID] = slices.Clone(key)
	}
	return keys
}
