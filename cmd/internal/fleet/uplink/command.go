package uplink

import (
	"context"
	"encoding/json"
	"fmt"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

var (
	// commandOutcomeTable deduplicates commands that are delivered twice.
	commandOutcomeTable = ledger.NewTable[commandOutcome]("hub-command")
	// passkeyEnrolmentTable maps each passkey that has voted through the hub to the sequence number of its enrolment record.
	passkeyEnrolmentTable = ledger.NewTable[uint64]("hub-passkey")
)

// commandOutcome references the detail of a command's record, so that the error text remains erasable.
type commandOutcome struct {
	HasFailed    bool         `json:"failed,omitempty"`
	ErrorKinds   []string     `json:"kinds,omitempty"`
	Owner        uuid.UUID    `json:"owner"`
	DetailDigest chain.Digest `json:"detail_sha256"`
}

// commandDetail is the detail of a HUB_COMMAND_APPLIED or HUB_COMMAND_REJECTED record.
type commandDetail struct {
	Note          string `json:"note,omitempty"`
	SignedCommand string `json:"order"`
}

// executeCommand applies command and records the outcome. A crash between these steps causes command to be reapplied, which
// is safe because commands are idempotent.
func (u *Uplink) executeCommand(ctx context.Context, command fleet.SignedCommand, signed string, input []byte) (response fleet.Response, err error) {
	var done bool
	if err := u.ledger.View(func(r *ledger.Reader) error {
		var o commandOutcome
		o, done = commandOutcomeTable.Get(r, command.ID[:])
		if o.HasFailed {
			detail, _ := ledger.ReadJSON[commandDetail](r, o.Owner, o.DetailDigest)
			response.Failure = &admin.Failure{Text: detail.Note, Kinds: o.ErrorKinds}
		}
		return nil
	}); done || err != nil {
		return response, err
	}
	response = u.runWithRecovery(command, func() ([]byte, error) { return u.applyCommand(ctx, command, input) })
	if response.Failure != nil && ctx.Err() != nil {
		return response, ctx.Err()
	}
	r := chain.Record{ID: ledger.NewID(), Type: chain.HubCommandApplied, Actor: "hub", Cause: command.Op, Ref: command.ID, OnBehalfOf: command.Author}
	o, detail := commandOutcome{Owner: r.ID}, commandDetail{SignedCommand: signed}
	if f := response.Failure; f != nil {
		f.Text = u.services.Credentials.Detector().Mask(f.Text)
		o.HasFailed, o.ErrorKinds, detail.Note = true, f.Kinds, f.Text
	}
	if !response.Failure.IsApplied() {
		r.Type = chain.HubCommandRejected
	}
	return response, u.ledger.Update(context.WithoutCancel(ctx), func(tx *ledger.Tx) error {
		o.DetailDigest = ledger.PutJSON(tx, r.ID, detail)
		r.DetailSHA256 = o.DetailDigest
		commandOutcomeTable.Put(tx, command.ID[:], o)
		tx.Append(r)
		return nil
	})
}

func (u *Uplink) applyCommand(ctx context.Context, command fleet.SignedCommand, input []byte) (result []byte, err error) {
	op := listOperations()[command.Op]
	switch {
	case !command.ExpiresAt.IsZero() && u.ledger.Now().After(command.ExpiresAt):
		return nil, admin.ErrExpired
	case command.Op == fleet.ApplyPolicyOp:
		return nil, u.applyHubPolicy(ctx, input)
	case op == nil:
		return nil, fmt.Errorf("%w: this sidecar takes no %q from a hub", egress.ErrInvalid, command.Op)
	case command.Op == admin.Decide.Name:
		if input, err = u.prepareVote(ctx, command, input); err != nil {
			return nil, err
		}
	}
	return u.executeOperation(ctx, op, input)
}

// prepareVote checks the vote's binding and enrols its passkey in this ledger without independent verification, because a
// proof from this ledger must verify without the hub.
func (u *Uplink) prepareVote(ctx context.Context, command fleet.SignedCommand, input []byte) ([]byte, error) {
	var d approval.Decision
	if err := json.Unmarshal(input, &d); err != nil {
		return nil, err
	}
	if d.Binding.IsZero() || d.Binding != command.Binding {
		return nil, fmt.Errorf("%w: a vote must name the binding of what was seen", egress.ErrInvalid)
	}
	if d.Passkey == nil {
		return input, nil
	}
	document, actor := d.Passkey.Key.EncodeDocument(), "user:"+d.Reviewer.Name
	key := chain.Sum(append([]byte(actor+"\n"), document...))
	err := u.ledger.Update(ctx, func(tx *ledger.Tx) error {
		var known bool
		d.Passkey.EnrolmentSeq, known = passkeyEnrolmentTable.Get(&tx.Reader, key[:])
		if !known {
			r := chain.Record{
				ID: ledger.NewID(), Type: chain.PasskeyEnrolled, Actor: actor, Source: chain.SourceReported, Cause: "hub", Ref: command.ID,
				DecidedBy: d.Reviewer.Name, DecidedFrom: d.Reviewer.Source,
			}
			r.DetailSHA256 = tx.PutSmallContent(r.ID, document)
			d.Passkey.EnrolmentSeq = tx.Append(r).Seq
			passkeyEnrolmentTable.Put(tx, key[:], d.Passkey.EnrolmentSeq)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(d)
}
