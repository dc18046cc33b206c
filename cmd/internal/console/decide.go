package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
	"github.com/outseal/outseal/mime"
)

// maxBulkDecisions limits a bulk decision, because each of its records stores the list of statement digests.
const maxBulkDecisions = 100

var (
	errInvalidSelection = newBadRequestError(fmt.Sprintf("select from 1 to %d messages", maxBulkDecisions))
	errPasskeyRequired  = userauth.DeniedError("approvals here must be signed with a passkey; add one under your account")
)

// requiresSignature reports whether action releases a message, and therefore is signed.
func requiresSignature(action approval.Action) bool {
	return action == approval.ActionApprove || action == approval.ActionResend
}

// signingMode describes how the user's approvals are signed.
type signingMode struct {
	// HasPasskey is set once the user has enrolled a passkey. Every approval then requires a signature.
	HasPasskey     bool
	NeedsEnrolment bool
}

func (c *Console) getSigningMode(r *pageRequest) signingMode {
	hasPasskey := len(r.session.Passkeys) > 0
	return signingMode{hasPasskey, c.RequirePasskey && !hasPasskey}
}

// formatRevisionToken encodes the ID, binding and revision of a message as the page displayed it.
func formatRevisionToken(s view.Summary) string {
	return fmt.Sprint(s.ID, " ", s.Binding, " ", s.Revision)
}

// parseDecisions parses a form that applies one action to the messages in its "seen" fields.
func (r *pageRequest) parseDecisions() (decisions []approval.Decision, statements []chain.Digest, err error) {
	form := r.PostForm
	d := approval.Decision{Action: approval.Action(form.Get("step")), Reviewer: r.session.ToReviewer()}
	d.Note = strings.TrimSpace(strings.ReplaceAll(form.Get("note"), "\r\n", "\n"))
	if d.Action == approval.ActionApprove {
		d.Choice, _ = strconv.Atoi(form.Get("choice")) // The gate rejects a missing choice where one is required.
		for _, address := range form["trust"] {
			d.TrustedRecipients = append(d.TrustedRecipients, mime.Address(address))
		}
	}
	if n := len(form["seen"]); n == 0 || n > maxBulkDecisions {
		return nil, nil, errInvalidSelection
	}
	for _, text := range form["seen"] {
		var id, binding string
		if _, err := fmt.Sscan(text, &id, &binding, &d.Revision); err != nil || d.Revision < 1 ||
			d.ID.UnmarshalText([]byte(id)) != nil || d.Binding.UnmarshalText([]byte(binding)) != nil || d.Binding.IsZero() {
			return nil, nil, newBadRequestError("the form does not say which message you saw")
		}
		decisions, statements = append(decisions, d), append(statements, d.BuildStatement().Digest())
	}
	return decisions, statements, nil
}

func (c *Console) handleDecisionChallenge(r *pageRequest) error {
	_, statements, err := r.parseDecisions()
	if err != nil {
		return err
	}
	return r.writeCeremonyOptions(passkey.ComputeChallenge(statements), nil)
}

// decisionResult is the result of one decision.
type decisionResult struct {
	view.Summary
	Err error
}

func (c *Console) handleDecision(r *pageRequest) error {
	decisions, statements, err := r.parseDecisions()
	if err != nil {
		return err
	}
	var assertion *passkey.Assertion
	if mode := c.getSigningMode(r); requiresSignature(decisions[0].Action) && mode.NeedsEnrolment {
		return errPasskeyRequired
	} else if requiresSignature(decisions[0].Action) && mode.HasPasskey {
		if assertion, err = r.session.BuildAssertion(r.relyingParty, r.parsePasskeyResponse(), statements); err != nil {
			return err
		}
	}
	// A client disconnect must not leave a bulk decision partly applied.
	ctx := context.WithoutCancel(r.Context())
	results := make([]decisionResult, len(decisions))
	for i, d := range decisions {
		d.Passkey = assertion
		results[i].Summary, results[i].Err = applyDecision(ctx, c.Service, d)
	}
	if slices.ContainsFunc(results, func(o decisionResult) bool { return o.Err != nil }) {
		return c.renderDecisionResults(r, results)
	}
	noticeKey := string(decisions[0].Action)
	if slices.ContainsFunc(results, func(o decisionResult) bool { return o.State == item.Held }) && decisions[0].Action == approval.ActionApprove {
		noticeKey = "vote"
	}
	returnQuery, _ := url.ParseQuery(r.PostForm.Get("back")) // A parse error only loses a filter.
	returnQuery.Set("done", noticeKey)
	returnQuery.Set("n", strconv.Itoa(len(decisions)))
	return r.redirect("?" + returnQuery.Encode())
}

// applyDecision applies d, treating a repeat as success. It returns the current summary even with an error.
func applyDecision(ctx context.Context, service admin.Executor, d approval.Decision) (view.Summary, error) {
	s, err := admin.Decide.Call(ctx, service, d)
	if err == nil {
		return s, nil
	}
	if errors.Is(err, approval.ErrDuplicateDecision) {
		err = nil
	}
	current, listErr := admin.ListMessages.Call(ctx, service, admin.Query{IDs: []uuid.UUID{d.ID}})
	if len(current) == 0 {
		return view.Summary{ID: d.ID}, errors.Join(err, listErr)
	}
	return current[0], err
}

type decisionResultsView struct {
	SuccessCount int
	Failures     []decisionResult
}

func (c *Console) renderDecisionResults(r *pageRequest, results []decisionResult) error {
	var model decisionResultsView
	status := http.StatusConflict
	for _, o := range results {
		if o.Err == nil {
			model.SuccessCount++
			continue
		}
		status = c.mapErrorToStatus(r.Request, o.Err)
		o.Err = errors.New(strings.TrimPrefix(o.Err.Error(), "message "+o.ID.String()+": "))
		model.Failures = append(model.Failures, o)
	}
	return renderTemplate(r, status, decisionResultsPage, pageLayout{Title: "Not decided"}, model)
}
