// Package admin declares each operator operation once: its wire name, types, access mode, role, transports, validation and
// local implementation. Callers run an operation on an Executor.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger"
)

// AccessMode is the mode in which an operation opens the ledger when no server is running.
type AccessMode int

// Ledger access modes.
const (
	AccessRead AccessMode = iota
	AccessWrite
	AccessCreate
)

// Transport is a bit set of the transports over which another process may request an operation.
type Transport int

// Transports.
const (
	// TransportInProcess serves only the console and the operator API.
	TransportInProcess Transport = 0
	// TransportSocket is the control socket, which requires access to the data directory.
	TransportSocket Transport = 1
	// TransportFleet lets a hub run the operation on a sidecar.
	TransportFleet Transport = 2
)

// OperationSpec holds the properties of an operation that do not depend on its types.
type OperationSpec struct {
	// Name is sent and stored, so it must not change.
	Name   string
	Access AccessMode
	// Role is required of console users and operator API clients.
	Role       Role
	Transports Transport
}

// None is the empty input, item or result type.
type None struct{}

// Executor runs operations. *LocalService, the control socket's client and the hub implement it.
type Executor interface {
	Execute(ctx context.Context, call *Call) error
}

// Call is one validated invocation of an operation.
type Call struct {
	OperationSpec
	// Input has the operation's input type, and Result points to its result type.
	Input, Result any
	// EmitJSON passes an encoded item to the caller.
	EmitJSON func(data []byte) error

	runLocally func(context.Context, *LocalService) error
}

// Operation takes In, may stream Items, and returns Out. Transports encode all three as JSON.
type Operation[In, Item, Out any] struct {
	OperationSpec
	validate func(In) error
	run      func(ctx context.Context, s *LocalService, in In, emit func(Item) error) (Out, error)
}

// AnyOperation is a type-erased Operation, for transport servers.
type AnyOperation interface {
	GetSpec() OperationSpec
	GetTypes() (input, item, result reflect.Type)
	ExecuteJSON(ctx context.Context, executor Executor, input []byte, emit func(item any) error) (result any, err error)
}

// operations is filled during package initialization.
var operations []AnyOperation

// ListOperations returns the operations of this package that transport serves, by name.
func ListOperations(transport Transport) map[string]AnyOperation {
	byName := map[string]AnyOperation{}
	for _, op := range operations {
		if spec := op.GetSpec(); spec.Transports&transport == transport {
			byName[spec.Name] = op
		}
	}
	return byName
}

// NewOperation returns an unlisted operation that streams no items, for a transport whose types this package cannot import.
func NewOperation[In, Out any](spec OperationSpec, run func(context.Context, *LocalService, In) (Out, error)) *Operation[In, None, Out] {
	return &Operation[In, None, Out]{OperationSpec: spec, run: func(ctx context.Context, s *LocalService, in In, _ func(None) error) (Out, error) {
		return run(ctx, s, in)
	}}
}

func declareStreamOperation[In, Item, Out any](spec OperationSpec, run func(context.Context, *LocalService, In, func(Item) error) (Out, error)) *Operation[In, Item, Out] {
	op := &Operation[In, Item, Out]{OperationSpec: spec, run: run}
	operations = append(operations, op)
	return op
}

func declareUnaryOperation[In, Out any](spec OperationSpec, run func(context.Context, *LocalService, In) (Out, error)) *Operation[In, None, Out] {
	return declareStreamOperation(spec, NewOperation(spec, run).run)
}

// declareReadOperation declares an operation without input that reads one snapshot.
func declareReadOperation[Out any](spec OperationSpec, read func(*ledger.Reader) Out) *Operation[None, None, Out] {
	return declareUnaryOperation(spec, func(_ context.Context, s *LocalService, _ None) (Out, error) {
		return ledger.Read(s.Ledger, read)
	})
}

// withValidation sets a check that runs before any executor, and whose error becomes an egress.ErrInvalid.
func (op *Operation[In, Item, Out]) withValidation(validate func(In) error) *Operation[In, Item, Out] {
	op.validate = validate
	return op
}

// GetSpec implements AnyOperation.
func (s OperationSpec) GetSpec() OperationSpec { return s }

// GetTypes implements AnyOperation.
func (*Operation[In, Item, Out]) GetTypes() (input, item, result reflect.Type) {
	return reflect.TypeFor[In](), reflect.TypeFor[Item](), reflect.TypeFor[Out]()
}

// Call runs the operation on executor and discards its items.
func (op *Operation[In, Item, Out]) Call(ctx context.Context, executor Executor, in In) (Out, error) {
	return op.Stream(ctx, executor, in, func(Item) error { return nil })
}

// Stream validates in, runs the operation on executor and passes its items to emit.
func (op *Operation[In, Item, Out]) Stream(ctx context.Context, executor Executor, in In, emit func(Item) error) (out Out, err error) {
	if op.validate != nil {
		if err := op.validate(in); err != nil {
			return out, fmt.Errorf("%w: %w", egress.ErrInvalid, err)
		}
	}
	err = executor.Execute(ctx, &Call{
		OperationSpec: op.OperationSpec, Input: in, Result: &out,
		EmitJSON: func(data []byte) error {
			var item Item
			if err := json.Unmarshal(data, &item); err != nil {
				return err
			}
			return emit(item)
		},
		runLocally: func(ctx context.Context, s *LocalService) (err error) {
			out, err = op.run(ctx, s, in, emit)
			return err
		},
	})
	return out, err
}

// ExecuteJSON is Stream with an encoded input.
func (op *Operation[In, Item, Out]) ExecuteJSON(ctx context.Context, executor Executor, input []byte, emit func(any) error) (any, error) {
	var in In
	if err := json.Unmarshal(input, &in); err != nil {
		return nil, fmt.Errorf("%w: the input of operation %s: %w", egress.ErrInvalid, op.Name, err)
	}
	return op.Stream(ctx, executor, in, func(item Item) error { return emit(item) })
}

// HandlerTable is an Executor that replaces the local implementation of each operation that it supports.
type HandlerTable map[string]func(context.Context, *Call) error

// AddHandler makes handle the implementation of op.
func (t HandlerTable) AddHandler[In, Out any](op *Operation[In, None, Out], handle func(context.Context, In) (Out, error)) {
	t[op.Name] = func(ctx context.Context, call *Call) (err error) {
		*call.Result.(*Out), err = handle(ctx, call.Input.(In))
		return err
	}
}

// Execute implements Executor.
func (t HandlerTable) Execute(ctx context.Context, call *Call) error {
	if handle, found := t[call.Name]; found {
		return handle(ctx, call)
	}
	return fmt.Errorf("operation %s: %w", call.Name, errors.ErrUnsupported)
}

// Role is a set of permissions.
type Role string

// RoleApprover permits decisions, RoleAuditor permits ledger reads, and RoleAdmin permits both and configuration.
const (
	RoleApprover Role = "approver"
	RoleAuditor  Role = "auditor"
	RoleAdmin    Role = "admin"
	// AnyRole permits an operation for every authenticated user.
	AnyRole Role = ""
)

// UnmarshalText accepts a role's name in any case.
func (r *Role) UnmarshalText(text []byte) error {
	*r = Role(strings.ToLower(strings.TrimSpace(string(text))))
	if *r != RoleApprover && *r != RoleAuditor && *r != RoleAdmin {
		return fmt.Errorf("%q is not approver, auditor or admin", text)
	}
	return nil
}
