package event

import (
	"context"
	"errors"
	"fmt"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/panics"
)

// ErrInternal is wrapped by the error for a panic that has been recorded.
var ErrInternal = errors.New("internal error")

// RunGuarded returns the error of fn. If fn panics, it records INTERNAL_ERROR with task as the cause, and returns an error
// that wraps ErrInternal. Do not call it inside a transaction.
func (rec *Recorder) RunGuarded(task string, fn func() error) error {
	return rec.RunGuardedWithRef(task, uuid.Nil(), fn)
}

// RunGuardedFunc is RunGuarded for a function without a result.
func (rec *Recorder) RunGuardedFunc(task string, fn func()) {
	_ = rec.RunGuarded(task, func() error { // The only error is a recorded panic.
		fn()
		return nil
	})
}

// RunGuardedWithRef is RunGuarded with ref as the reference of the INTERNAL_ERROR record.
func (rec *Recorder) RunGuardedWithRef(task string, ref uuid.UUID, fn func() error) error {
	err := panics.Catch(fn)
	if caught, ok := err.(*panics.Error); ok { //nolint:errorlint // Catch does not wrap it.
		return rec.recordPanic(task, ref, caught)
	}
	return err
}

// RecordPanic records a panic that a library recovered.
func (rec *Recorder) RecordPanic(task string, caught *panics.Error) {
	_ = rec.recordPanic(task, uuid.Nil(), caught) // The library has already failed the operation.
}

// recordPanic shares the rate limit of rejected input, so that input that
// panics on every request cannot fill the disk.
func (rec *Recorder) recordPanic(task string, ref uuid.UUID, caught *panics.Error) error {
	result := fmt.Errorf("%w in %s: %s", ErrInternal, task, caught.Summary)
	if !rec.rejectionLimiter.Allow() {
		rec.rejectionLimiter.incrementCount(rejectionKey{cause: egress.InternalError})
		return result
	}
	rec.log.Error("recovered from a panic", "task", task, "error", caught.Summary, "stack", caught.Stack)
	if err := panics.Catch(func() error {
		return rec.Record(context.Background(), chain.Record{Type: chain.InternalError, Cause: task, Ref: ref}, caught.Summary+"\n"+caught.Stack)
	}); err != nil {
		rec.log.Error("a panic was not recorded", "task", task, "error", err)
	}
	return result
}
