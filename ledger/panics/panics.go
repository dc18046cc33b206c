// Package panics converts a panic into an error that is safe to log and store.
package panics

import (
	"fmt"
	"runtime"
	"strings"
)

const maxFrameCount = 32

// Error describes a recovered panic. It omits the panic's value and the
// arguments of the stack frames, which can contain credentials or mail text.
type Error struct {
	// Summary is the message of a runtime error, or the type of any other value.
	Summary string
	// Stack has one line for each frame, innermost first.
	Stack string
}

func (e *Error) Error() string { return "internal error: " + e.Summary }

// Catch returns the error of fn, or an *Error if fn panics.
func Catch(fn func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = NewError(value)
		}
	}()
	return fn()
}

// NewError describes the result of recover. Call it before the deferred
// function returns, while the stack still has the frames of the panic.
func NewError(value any) *Error {
	if forwarded, ok := value.(*Error); ok {
		return forwarded
	}
	summary := fmt.Sprintf("panic with a value of type %T", value)
	if runtimeErr, ok := value.(runtime.Error); ok {
		summary = runtimeErr.Error()
	}
	var stack strings.Builder
	counters := make([]uintptr, maxFrameCount)
	frames := runtime.CallersFrames(counters[:runtime.Callers(2, counters)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		fmt.Fprintf(&stack, "%s:%d\n", frame.Function[strings.LastIndexByte(frame.Function, '/')+1:], frame.Line)
	}
	return &Error{summary, stack.String()}
}

// Rethrow panics if err is an *Error. It moves a panic that a child goroutine
// caught to the goroutine that waits for the child, whose caller records it.
func Rethrow(err error) {
	if caught, ok := err.(*Error); ok { //nolint:errorlint // A wrapped *Error has already been handled.
		panic(caught)
	}
}
