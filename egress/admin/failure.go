package admin

import (
	"errors"
	"fmt"
	"slices"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/ledger/content"
)

// ErrExpired means that a command arrived after its expiry time.
var ErrExpired = errors.New("the command expired before it reached the sidecar")

// Failure is an error as the control socket and the fleet protocol encode it, with its kinds.
type Failure struct {
	Text  string   `json:"text"`
	Kinds []string `json:"kinds,omitempty"`
}

// FailureKinds maps the wire name of each kind to its sentinel error.
var FailureKinds = map[string]error{
	"not-found": egress.ErrNotFound, "invalid": egress.ErrInvalid, "refused": approval.ErrRefused, "repeated": approval.ErrDuplicateDecision,
	"stale": egress.ErrStale, "missing": content.ErrNotFound, "altered": content.ErrDigestMismatch, "expired": ErrExpired,
}

// NewFailure converts err, which may be nil.
func NewFailure(err error) *Failure {
	if err == nil {
		return nil
	}
	f := &Failure{Text: fmt.Sprintf("%.4000s", err)}
	for name, kind := range FailureKinds {
		if errors.Is(err, kind) {
			f.Kinds = append(f.Kinds, name)
		}
	}
	slices.Sort(f.Kinds)
	return f
}

func (f *Failure) Error() string { return f.Text }

// Is reports whether the original error matched target.
func (f *Failure) Is(target error) bool {
	return slices.ContainsFunc(f.Kinds, func(name string) bool { return errors.Is(target, FailureKinds[name]) })
}

// IsApplied reports whether the command took effect. A vote that was counted just before a crash fails as repeated on
// redelivery.
func (f *Failure) IsApplied() bool { return f == nil || f.Is(approval.ErrDuplicateDecision) }
