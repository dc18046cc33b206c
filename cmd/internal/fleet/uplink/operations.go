package uplink

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/outseal/outseal/cmd/internal/render"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/provenance"
	"github.com/outseal/outseal/egress/retention"
)

// legacyProvenanceOperation serves hubs of earlier releases, which request a formatted provenance report.
var legacyProvenanceOperation = admin.NewOperation(admin.OperationSpec{Name: "story", Access: admin.AccessRead, Transports: admin.TransportFleet},
	func(ctx context.Context, s *admin.LocalService, q provenance.Query) (render.ProvenanceView, error) {
		report, err := admin.BuildProvenanceReport.Call(ctx, s, q)
		if err != nil {
			return render.ProvenanceView{}, err
		}
		return render.BuildProvenanceView(&report, q.WholeContext), nil
	})

// listOperations returns the operations that a hub may run, by name.
func listOperations() map[string]admin.AnyOperation {
	operations := admin.ListOperations(admin.TransportFleet)
	operations[legacyProvenanceOperation.Name] = legacyProvenanceOperation
	return operations
}

// executeOperation returns the JSON-encoded result of op, even if op returns an error.
func (u *Uplink) executeOperation(ctx context.Context, op admin.AnyOperation, input []byte) ([]byte, error) {
	// Without the agent list, a fleet's pause also applies to an agent that this sidecar does not have yet.
	service := &admin.LocalService{Backend: admin.NewBackend(u.services)}
	var result any
	var err error
	if op == admin.Erase {
		result, err = collectErasureResults(ctx, service, input)
	} else {
		result, err = op.ExecuteJSON(ctx, service, input, func(any) error { return nil })
	}
	encoded, encodingErr := json.Marshal(result)
	return encoded, cmp.Or(err, encodingErr)
}

// collectErasureResults returns the items of admin.Erase, and fails if any content was retained, because no caller may be waiting
// for the list.
func collectErasureResults(ctx context.Context, service admin.Executor, input []byte) (results []retention.ErasureResult, err error) {
	var request retention.ErasureRequest
	if err := json.Unmarshal(input, &request); err != nil {
		return nil, err
	}
	retainedCount := 0
	_, err = admin.Erase.Stream(ctx, service, request, func(result retention.ErasureResult) error {
		results = append(results, result)
		if result.RetentionReason != "" {
			retainedCount++
		}
		return nil
	})
	if err == nil && retainedCount > 0 && !request.DryRun {
		err = fmt.Errorf("%d of %d could not be erased yet", retainedCount, len(results))
	}
	return results, err
}
