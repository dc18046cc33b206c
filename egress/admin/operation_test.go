package admin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/outseal/outseal/egress"
)

func TestOperationsRequireExpectedRole(t *testing.T) {
	expected := map[Role]string{
		AnyRole:      "attachment get list pauses payload queue queue-change related trusts why",
		RoleApprover: "decide pause revoke-trust",
		RoleAuditor: "audit checkpoint find key keys latest-records ledger-status legal-holds observed overview prove records replay-policy " +
			"runs search stored-call verify",
		RoleAdmin: "authorize backup close-run erase lift-legal-hold open-run place-legal-hold preview-erasure protected-resources renew-run " +
			"resume rotate-key",
	}
	for _, op := range operations {
		spec := op.GetSpec()
		if !slices.Contains(strings.Fields(expected[spec.Role]), spec.Name) {
			t.Errorf("operation %s has the unexpected role %q", spec.Name, spec.Role)
		}
		if spec.Access != AccessRead && spec.Role != RoleApprover && spec.Role != RoleAdmin {
			t.Errorf("operation %s writes with the role %q", spec.Name, spec.Role)
		}
	}
	if nameCount := len(ListOperations(TransportInProcess)); nameCount != len(operations) {
		t.Errorf("%d operations have %d distinct names", len(operations), nameCount)
	}
}

// countingExecutor counts calls and does not run them.
type countingExecutor struct{ callCount int }

func (e *countingExecutor) Execute(context.Context, *Call) error {
	e.callCount++
	return nil
}

func TestValidationPrecedesExecution(t *testing.T) {
	longestNote := `{"Note":"` + strings.Repeat("n", egress.MaxNoteBytes)
	for _, test := range []struct {
		op                            AnyOperation
		valid, invalid, expectedError string
	}{
		{Pause, `{}`, `{"Agent":"two words"}`, `name "two words"`},
		{Resume, `{"Agent":"bot"}`, `{"Agent":"two words"}`, `name "two words"`},
		// A sidecar must not reject a fleet pause because of its note.
		{Pause, longestNote + `n"}`, `{"Agent":"-"}`, `name "-"`},
		{Decide, longestNote + `"}`, longestNote + `n"}`, "note is longer"},
		{ListQueue, `{"Limit":0}`, `{"Limit":-1}`, "limit -1"},
		{SearchMessages, `{"Limit":1}`, `{"Limit":-1}`, "limit -1"},
		{ListLatestRecords, `{"Limit":1}`, `{"Limit":-1}`, "limit -1"},
		{GetMessage, `"ab"`, `7`, "input of operation get"},
	} {
		name, executor := test.op.GetSpec().Name, new(countingExecutor)
		_, err := test.op.ExecuteJSON(t.Context(), executor, []byte(test.invalid), nil)
		if !errors.Is(err, egress.ErrInvalid) || !strings.Contains(err.Error(), test.expectedError) || executor.callCount != 0 {
			t.Errorf("%s: error %v after %d calls, expected %q and no call", name, err, executor.callCount, test.expectedError)
		}
		if _, err := test.op.ExecuteJSON(t.Context(), executor, []byte(test.valid), nil); err != nil || executor.callCount != 1 {
			t.Errorf("%s: valid input gave the error %v after %d calls", name, err, executor.callCount)
		}
	}
}

func TestHandlerTableRunsOnlyAddedOperations(t *testing.T) {
	table := HandlerTable{}
	table.AddHandler(GetPayload, func(_ context.Context, id string) ([]byte, error) { return []byte(id), nil })
	if payload, err := GetPayload.Call(t.Context(), table, "ab"); string(payload) != "ab" || err != nil {
		t.Errorf("payload %q, error %v", payload, err)
	}
	if _, err := ListKeys.Call(t.Context(), table, None{}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("error %v, expected ErrUnsupported", err)
	}
}
