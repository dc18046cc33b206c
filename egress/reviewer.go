package egress

import (
	"fmt"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
	"github.com/outseal/outseal/policy/detect"
)

// Reviewer identifies the operator who makes a decision.
type Reviewer struct {
	Name   string   `json:"Name"`
	Groups []string `json:"Groups"`
	// Source is the interface through which the reviewer connected.
	Source string `json:"From"`
}

// NewTypedRecord returns a record of type t that is attributed to the reviewer.
func (reviewer Reviewer) NewTypedRecord(t chain.Type) chain.Record {
	return reviewer.AttributeRecord(chain.Record{Type: t})
}

// NewRecord returns a record attributed to the reviewer, for the ledger to complete.
func (reviewer Reviewer) NewRecord() chain.Record { return reviewer.AttributeRecord(chain.Record{}) }

// AttributeRecord returns r with the reviewer as its actor and decider.
func (reviewer Reviewer) AttributeRecord(r chain.Record) chain.Record {
	r.Actor, r.DecidedBy, r.DecidedFrom = "user:"+reviewer.Name, reviewer.Name, reviewer.Source
	return r
}

// DecisionDetail is the detail document of a decision's record.
type DecisionDetail struct {
	Note     string             `json:"note,omitempty"`
	Choice   int                `json:"choice,omitempty"`
	Revision int                `json:"revision,omitempty"`
	Passkey  *passkey.Assertion `json:"passkey,omitempty"`
}

// SanitizeNote checks the size of a reviewer's note and masks its secrets.
func SanitizeNote(detector *detect.Detector, note string) (string, error) {
	if len(note) > MaxNoteBytes {
		return "", fmt.Errorf("%w: the note is longer than %d bytes", ErrInvalid, MaxNoteBytes)
	}
	return detector.Mask(note), nil
}
