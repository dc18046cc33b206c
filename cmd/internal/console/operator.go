package console

import (
	"io"
	"net/http"
	"strings"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/proxy/httpjson"
)

// apiRoute is one operation of the operator API, which docs/operator-api.yaml describes.
type apiRoute struct {
	pattern string
	role    admin.Role
	handler func(apiRequest) error
}

var apiRoutes = []apiRoute{
	{"GET /v1/queue", admin.ListQueue.Role, apiRequest.handleQueue},
	{"GET /v1/messages", admin.SearchMessages.Role, apiRequest.handleSearch},
	{"GET /v1/messages/{id}", admin.GetMessage.Role, apiRequest.handleMessage},
	{"POST /v1/messages/{id}/decision", admin.Decide.Role, apiRequest.handleDecision},
	{"GET /v1/pauses", admin.ListPauses.Role, apiRequest.handlePauses},
	{"POST /v1/pause", admin.Pause.Role, newAPIPauseHandler(admin.Pause)},
	{"POST /v1/resume", admin.Resume.Role, newAPIPauseHandler(admin.Resume)},
	{"GET /v1/trusts", admin.ListTrustedRecipients.Role, apiRequest.handleTrusts},
	{"DELETE /v1/trusts/{id}", admin.RevokeTrust.Role, apiRequest.handleRevokeTrust},
}

// apiRequest is an authenticated operator API request. Its handle methods implement apiRoutes.
type apiRequest struct {
	*http.Request
	w              http.ResponseWriter
	reviewer       egress.Reviewer
	service        admin.Executor
	requirePasskey bool
}

type errorResponse struct {
	Error string `json:"error"`
}

// wrapAPIHandler accepts any host name, since a browser never adds a bearer token automatically.
func (c *Console) wrapAPIHandler(e apiRoute) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		operator, known := userauth.FindOperator(c.Operators, strings.TrimSpace(token))
		if !known {
			c.Users.Store.RecordFailedSignIn(r.Context(), r.RemoteAddr, "no operator has this token")
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeJSON(w, http.StatusUnauthorized, errorResponse{"give an operator's token as `Authorization: Bearer TOKEN`"})
			return
		}
		err := requireRole(operator, e.role)
		if err == nil {
			err = e.handler(apiRequest{r, w, operator.ToReviewer("operator API at " + r.RemoteAddr), c.Service, c.RequirePasskey})
		}
		if err != nil {
			writeJSON(w, c.mapErrorToStatus(r, err), errorResponse{err.Error()})
		}
	}
}

func (r apiRequest) writeResult[T any](v T, err error) error {
	if err == nil {
		writeJSON(r.w, http.StatusOK, v)
	}
	return err
}

func (r apiRequest) readBody[T any]() (body T, err error) {
	data, err := io.ReadAll(r.Body)
	if err != nil {
		return body, newBadRequestError("the body: " + err.Error())
	}
	if body, err = httpjson.DecodeJSON[T](data); err != nil {
		return body, newBadRequestError(err.Error())
	}
	return body, nil
}

// ensureNonNil returns a copy of list that encodes as [] instead of null when empty.
func ensureNonNil[T any](list []T) []T { return append([]T{}, list...) }

type queueResponse struct {
	Messages   []view.Summary `json:"messages"`
	MatchCount int            `json:"matching"`
}

func (r apiRequest) handleQueue() error {
	query := parseQueueQuery(r.URL.Query())
	page, err := admin.ListQueue.Call(r.Context(), r.service, query)
	if query.Offset >= page.MatchCount {
		page.Items = nil
	}
	return r.writeResult(queueResponse{ensureNonNil(page.Items), page.MatchCount}, err)
}

type searchResponse struct {
	Messages []view.Summary `json:"messages"`
	Next     uuid.UUID      `json:"next,omitzero"`
}

func (r apiRequest) handleSearch() error {
	query, err := parseSearchQuery(r.URL.Query())
	if err != nil {
		return err
	}
	page, err := admin.SearchMessages.Call(r.Context(), r.service, query)
	return r.writeResult(searchResponse{ensureNonNil(page.Items), page.Next}, err)
}

func (r apiRequest) handleMessage() error {
	d, err := admin.GetMessage.Call(r.Context(), r.service, r.PathValue("id"))
	return r.writeResult(d, err)
}

type decisionRequest struct {
	Step     approval.Action `json:"step"`
	Binding  chain.Digest    `json:"binding"`
	Revision int             `json:"revision"`
	Note     string          `json:"note"`
	Choice   int             `json:"choice"`
	Trust    []mime.Address  `json:"trust"`
}

func (r apiRequest) handleDecision() error {
	id, idErr := uuid.Parse(r.PathValue("id"))
	body, err := r.readBody[decisionRequest]()
	switch {
	case err != nil:
		return err
	case idErr != nil:
		return newBadRequestError("a decision needs the message's whole id")
	case body.Binding.IsZero():
		return newBadRequestError("give the `binding` of the message as you read it")
	case body.Revision < 1 && (body.Step == approval.ActionResend || body.Step == approval.ActionClose):
		return newBadRequestError("give the `revision` of the message as you read it")
	case r.requirePasskey && requiresSignature(body.Step):
		return userauth.DeniedError("approvals here must be signed with a passkey, in the console")
	}
	s, err := applyDecision(r.Context(), r.service, approval.Decision{
		ID: id, Action: body.Step, Reviewer: r.reviewer, Binding: body.Binding, Revision: body.Revision,
		Note: body.Note, Choice: body.Choice, TrustedRecipients: body.Trust,
	})
	return r.writeResult(s, err)
}

type pausesResponse struct {
	Pauses []queue.Pause `json:"pauses"`
}

func (r apiRequest) handlePauses() error {
	pauses, err := admin.ListPauses.Call(r.Context(), r.service, admin.None{})
	return r.writeResult(pausesResponse{ensureNonNil(pauses)}, err)
}

type pauseChangeResponse struct {
	MessageCount int `json:"moved"`
}

// pauseRequest pauses or resumes one agent, or all if Agent is empty.
type pauseRequest struct {
	Agent string `json:"agent"`
	Note  string `json:"note"`
}

func newAPIPauseHandler(op *admin.Operation[admin.PauseRequest, admin.None, int]) func(apiRequest) error {
	return func(r apiRequest) error {
		body, err := r.readBody[pauseRequest]()
		if err != nil {
			return err
		}
		n, err := callPauseOperation(r.Context(), op, r.service, admin.PauseRequest{Agent: strings.TrimSpace(body.Agent), RequestedBy: r.reviewer, Note: body.Note})
		return r.writeResult(pauseChangeResponse{n}, err)
	}
}

type trustsResponse struct {
	Trusts []approval.TrustedRecipient `json:"trusts"`
}

func (r apiRequest) handleTrusts() error {
	trusts, err := admin.ListTrustedRecipients.Call(r.Context(), r.service, admin.None{})
	return r.writeResult(trustsResponse{ensureNonNil(trusts)}, err)
}

type revocationResponse struct {
	ID uuid.UUID `json:"id"`
}

func (r apiRequest) handleRevokeTrust() error {
	id, err := uuid.Parse(r.PathValue("id"))
	if err != nil {
		return newBadRequestError("a revocation needs the whole `id` of an entry in /v1/trusts")
	}
	_, err = admin.RevokeTrust.Call(r.Context(), r.service, admin.RevokeTrustRequest{ID: id, RequestedBy: r.reviewer})
	return r.writeResult(revocationResponse{id}, err)
}
