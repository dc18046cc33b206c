package admin

import (
	"context"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/retention"
)

// Erase erases content and streams the result for each owner.
var Erase = declareStreamOperation(OperationSpec{"erase", AccessWrite, RoleAdmin, TransportSocket | TransportFleet}, func(ctx context.Context, s *LocalService, e retention.ErasureRequest, emit func(retention.ErasureResult) error) (None, error) {
	return None{}, s.Retention.EraseContent(ctx, e, emit)
})

// PreviewErasure is a dry run of Erase. A hub requires a read operation for the preview, which it neither records nor
// redelivers.
var PreviewErasure = declareUnaryOperation(OperationSpec{"preview-erasure", AccessRead, RoleAdmin, TransportFleet}, func(ctx context.Context, s *LocalService, e retention.ErasureRequest) (results []retention.ErasureResult, err error) {
	e.DryRun = true
	_, err = Erase.Stream(ctx, s, e, func(result retention.ErasureResult) error {
		results = append(results, result)
		return nil
	})
	return results, err
})

// LegalHoldRequest places a legal hold on a Scope, or lifts the one with an ID.
type LegalHoldRequest struct {
	Scope       retention.ContentScope `json:"Scope"`
	ID          uuid.UUID              `json:"ID"`
	RequestedBy egress.Reviewer        `json:"By"`
	Note        string                 `json:"Note"`
}

// PlaceLegalHold exempts content from retention expiry and erasure.
var PlaceLegalHold = declareUnaryOperation(OperationSpec{"place-legal-hold", AccessWrite, RoleAdmin, TransportSocket}, func(ctx context.Context, s *LocalService, c LegalHoldRequest) (retention.LegalHold, error) {
	return s.Retention.PlaceLegalHold(ctx, c.Scope, c.RequestedBy, c.Note)
})

// LiftLegalHold undoes PlaceLegalHold.
var LiftLegalHold = declareUnaryOperation(OperationSpec{"lift-legal-hold", AccessWrite, RoleAdmin, TransportSocket}, func(ctx context.Context, s *LocalService, c LegalHoldRequest) (None, error) {
	return None{}, s.Retention.ReleaseLegalHold(ctx, c.ID, c.RequestedBy)
})

// ListLegalHolds returns the active legal holds.
var ListLegalHolds = declareReadOperation(OperationSpec{"legal-holds", AccessRead, RoleAuditor, TransportSocket}, retention.ListLegalHolds)
