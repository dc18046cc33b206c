package passkey

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/outseal/outseal/ledger/chain"
)

// Statement is the signed content of a user's decision on one item.
type Statement struct {
	Action  string
	Binding chain.Digest
	// Choice is the selected option of an approval request.
	Choice int
	// Revision distinguishes successive resends of a message. It is 0 for an approval.
	Revision int
}

// Digest returns the statement's hash. It discloses nothing about the item, since Binding covers a salted envelope.
func (s Statement) Digest() chain.Digest {
	return chain.Sum(fmt.Appendf(nil, "outseal statement 1\n%s\n%s\n%d\n%d\n", s.Action, s.Binding, s.Choice, s.Revision))
}

// ComputeChallenge returns the WebAuthn challenge for the given statement digests. It needs no nonce, because replaying a
// statement has no effect.
func ComputeChallenge(statements []chain.Digest) []byte {
	text := []byte("outseal statements 1\n")
	for _, s := range statements {
		text = fmt.Appendf(text, "%s\n", s)
	}
	challenge := chain.Sum(text)
	return challenge[:]
}

// Assertion is one signature over one or more statements. It is stored as "passkey" in each covered decision's detail.
type Assertion struct {
	Key Key `json:"key"`
	// EnrolmentSeq is the sequence number of the key's PASSKEY_ENROLLED record.
	EnrolmentSeq uint64         `json:"enrolment"`
	Statements   []chain.Digest `json:"statements"`
	Response
}

// VerifyStatement verifies that the assertion includes s and is signed by its key.
func (a *Assertion) VerifyStatement(s Statement) error {
	if !slices.Contains(a.Statements, s.Digest()) {
		return errors.New("the passkey signed another decision")
	}
	return a.Key.VerifySignature(a.Response, ComputeChallenge(a.Statements))
}

// actionsByRecordType maps each signed record type to the action in its statement.
var actionsByRecordType = map[chain.Type]string{
	chain.MessageVote: "approve", chain.MessageApproved: "approve", chain.MessageRequeued: "resend",
}

// Decision is a record that carries an assertion.
type Decision struct {
	Assertion
	record    chain.Record
	statement Statement
}

// ParseDecision extracts the assertion from record's stored detail, or returns nil if there is none. The caller verifies
// detail against the record's digest.
func ParseDecision(record chain.Record, detail []byte) *Decision {
	var document struct {
		Value struct {
			Choice   int        `json:"choice"`
			Revision int        `json:"revision"`
			Passkey  *Assertion `json:"passkey"`
		} `json:"value"`
	}
	action, signed := actionsByRecordType[record.Type]
	if !signed || json.Unmarshal(detail, &document) != nil || document.Value.Passkey == nil {
		return nil
	}
	v := document.Value
	binding := chain.ComputeBinding(record.Message, record.PayloadSHA256, record.EnvelopeSHA256)
	return &Decision{*v.Passkey, record, Statement{action, binding, v.Choice, v.Revision}}
}

// Verify checks that the decision is signed, for the record's payload and envelope, by a key that the record's actor
// enrolled earlier.
func (d *Decision) Verify(enrolment chain.Record) error {
	if enrolment.Type != chain.PasskeyEnrolled || enrolment.Seq != d.EnrolmentSeq || enrolment.Seq >= d.record.Seq ||
		enrolment.Actor != d.record.Actor || enrolment.DetailSHA256 != chain.Sum(d.Key.EncodeDocument()) {
		return fmt.Errorf("record %d: its passkey is not one that %s enrolled", d.record.Seq, d.record.DecidedBy)
	}
	if err := d.VerifyStatement(d.statement); err != nil {
		return fmt.Errorf("record %d: %w", d.record.Seq, err)
	}
	return nil
}
