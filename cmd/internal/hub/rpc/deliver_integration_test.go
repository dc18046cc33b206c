//go:build integration

package rpc_test

import (
	"slices"
	"testing"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
)

func TestCommandsAreDeliveredInPriorityOrder(t *testing.T) {
	f := startFixture(t)
	f.requireVote(uuid.New(), approval.ActionApprove, false)
	f.setPaused(true, "first")
	f.setPaused(false, "first")
	f.requireVote(uuid.New(), approval.ActionDeny, false)
	ids, err := store.QueryColumn[uuid.UUID](t.Context(), f.Store.DB, `SELECT id FROM commands ORDER BY n`)
	hubtest.RequireNoError(t, err)
	var order []int
	for _, request := range f.deliverRequests() {
		order = append(order, slices.Index(ids, request.ID))
	}
	if expected := []int{3, 1, 2, 0}; !slices.Equal(order, expected) {
		t.Errorf("delivery order = %v, expected %v", order, expected)
	}
}

func TestCommandIsRedeliveredUntilItsLedgerResponds(t *testing.T) {
	f := startFixture(t)
	f.setPaused(true, "")
	id := f.deliverRequests()[0].ID
	if requests := f.deliverRequests(id); len(requests) != 0 {
		t.Errorf("%d requests were redelivered while in progress", len(requests))
	}
	hubtest.RequireNoError(t, f.client.StoreResponse(t.Context(), f.target.ID+1, id, fleet.Response{}))
	if requests := f.deliverRequests(); len(requests) != 1 {
		t.Fatalf("%d requests were redelivered after another ledger's response, expected 1", len(requests))
	}
	hubtest.RequireNoError(t, f.client.StoreResponse(t.Context(), f.target.ID, id, fleet.Response{Failure: &admin.Failure{Text: "unknown a@x.example"}}))
	hubtest.RequireNoError(t, f.client.StoreResponse(t.Context(), f.target.ID, id, fleet.Response{}))
	hubtest.RequireRows(t, f.Store, `SELECT state || ': ' || reason FROM commands WHERE input IS NULL`, "rejected: unknown (an address)")
	if requests := f.deliverRequests(); len(requests) != 0 {
		t.Errorf("%d requests were redelivered after the response", len(requests))
	}
}
