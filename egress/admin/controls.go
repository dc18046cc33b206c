package admin

import (
	"context"
	"fmt"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/queue"
)

// Authorize creates a pre-authorization.
var Authorize = declareUnaryOperation(OperationSpec{"authorize", AccessCreate, RoleAdmin, TransportSocket}, func(ctx context.Context, s *LocalService, grant authorization.Request) (a authorization.Receipt, err error) {
	if grant.Agent, err = s.resolveAgent(grant.Agent); err != nil {
		return a, err
	}
	return s.Authorizations.Create(ctx, grant)
})

// PauseRequest pauses or resumes the mail of Agent, or of all agents if it is empty.
type PauseRequest struct {
	Agent       string          `json:"Agent"`
	RequestedBy egress.Reviewer `json:"By"`
	Note        string          `json:"Note"`
}

// Pause suspends sending and returns the number of queued messages that it held.
var Pause = declareUnaryOperation(OperationSpec{"pause", AccessWrite, RoleApprover, TransportSocket | TransportFleet}, func(ctx context.Context, s *LocalService, request PauseRequest) (int, error) {
	if request.Agent != "" {
		if _, err := s.resolveAgent(request.Agent); err != nil {
			return 0, err
		}
	}
	return s.Queue.PauseSending(ctx, request.Agent, request.RequestedBy, request.Note)
}).withValidation(validatePauseRequest)

// Resume ends a pause and returns the number of requeued messages.
var Resume = declareUnaryOperation(OperationSpec{"resume", AccessWrite, RoleAdmin, TransportSocket | TransportFleet}, func(ctx context.Context, s *LocalService, request PauseRequest) (int, error) {
	return s.Queue.ResumeSending(ctx, request.Agent, request.RequestedBy, request.Note)
}).withValidation(validatePauseRequest)

// ListPauses returns the active pauses.
var ListPauses = declareReadOperation(OperationSpec{"pauses", AccessRead, AnyRole, TransportSocket}, queue.ListPauses)

// ListTrustedRecipients lists the recipients that reviewers have trusted.
var ListTrustedRecipients = declareReadOperation(OperationSpec{"trusts", AccessRead, AnyRole, TransportSocket | TransportFleet}, approval.ListTrustedRecipients)

// RevokeTrustRequest identifies the trusted recipient to revoke.
type RevokeTrustRequest struct {
	ID          uuid.UUID       `json:"ID"`
	RequestedBy egress.Reviewer `json:"By"`
}

// RevokeTrust revokes a trusted recipient.
var RevokeTrust = declareUnaryOperation(OperationSpec{"revoke-trust", AccessWrite, RoleApprover, TransportSocket | TransportFleet}, func(ctx context.Context, s *LocalService, r RevokeTrustRequest) (None, error) {
	return None{}, s.Approvals.RevokeTrust(ctx, r.ID, r.RequestedBy)
})

// validatePauseRequest accepts any note, because a sidecar that rejected a stored fleet pause would keep sending.
func validatePauseRequest(request PauseRequest) error {
	if err := egress.ValidateName(request.Agent); request.Agent != "" && err != nil {
		return fmt.Errorf("the agent's %w", err)
	}
	return nil
}
