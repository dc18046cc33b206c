package admin

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/outseal/outseal/egress/approval"
)

func TestFailureKeepsErrorKind(t *testing.T) {
	for name, kind := range FailureKinds {
		failure := NewFailure(fmt.Errorf("wrapped: %w", kind))
		if !errors.Is(failure, kind) || errors.Is(failure, io.EOF) || failure.IsApplied() != errors.Is(kind, approval.ErrDuplicateDecision) {
			t.Errorf("%s: kinds = %v, IsApplied = %v", name, failure.Kinds, failure.IsApplied())
		}
	}
}
