package agentapi

import (
	"errors"
	"fmt"
	"net/http"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/runs"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// maxReportBytes limits the body of an event or run request.
const maxReportBytes = 128 << 10

func (api *API) readReport[T any](r *request) (T, error) {
	r.Body = http.MaxBytesReader(nil, r.Body, maxReportBytes)
	v, err := api.readJSON[T](r)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = fmt.Errorf("%w: a report is at most %d KB", egress.ErrInvalid, maxReportBytes>>10)
	}
	return v, err
}

// reportIdentity identifies the agent and run in an integration's report.
type reportIdentity struct {
	Agent string `json:"agent"`
	Run   string `json:"run"`
}

// resolveReportCaller returns the agent and run of a report. An agent's run comes from its credential.
func (api *API) resolveReportCaller(r *request, requested reportIdentity) (caller egress.Caller, actor string, err error) {
	caller = r.caller
	if caller.Agent, actor, err = api.resolveAgent(r, requested.Agent); err != nil || requested.Run == "" || requested.Run == caller.RunID {
		return caller, actor, err
	}
	if r.integration == "" {
		return caller, "", fmt.Errorf("%w: to report within a run, use the run's token", errForbidden)
	}
	err = api.Ledger.View(func(reader *ledger.Reader) error {
		run, err := runs.FindByPrefix(reader, requested.Run)
		if err != nil || run.Agent != caller.Agent {
			return fmt.Errorf("%w: agent %s has no run %.80q", egress.ErrInvalid, caller.Agent, requested.Run)
		}
		caller.RunID = run.ID.String()
		return nil
	})
	return caller, actor, err
}

type eventRequest struct {
	reportIdentity
	runs.Event
}

type eventReceipt struct {
	ID       uuid.UUID    `json:"id"`
	Received time.Time    `json:"received"`
	Source   chain.Source `json:"source"`
	Run      string       `json:"run,omitempty"`
}

func (api *API) reportEvent(r *request) (eventReceipt, error) {
	body, err := api.readReport[eventRequest](r)
	if err != nil {
		return eventReceipt{}, err
	}
	caller, actor, err := api.resolveReportCaller(r, body.reportIdentity)
	if err != nil {
		return eventReceipt{}, err
	}
	s, err := runs.RecordAgentEvent(r.Context(), api.Ledger, api.Credentials.Detector(), caller, actor, body.Event)
	return eventReceipt{s.ID, s.ReceivedAt, s.Source, s.Run}, err
}

type runRequest struct {
	Agent        string `json:"agent"`
	LeaseSeconds int32  `json:"lease_seconds"`
	runs.Inputs
}

var errNotIntegration = fmt.Errorf("%w: only an integration opens and closes runs", errForbidden)

func (api *API) startRun(r *request) (runs.StartResponse, error) {
	if r.integration == "" {
		return runs.StartResponse{}, errNotIntegration
	}
	body, err := api.readReport[runRequest](r)
	if err != nil {
		return runs.StartResponse{}, err
	}
	startRequest := runs.StartRequest{LeaseDuration: time.Duration(body.LeaseSeconds) * time.Second, Inputs: body.Inputs}
	if startRequest.Agent, startRequest.Actor, err = api.resolveAgent(r, body.Agent); err != nil {
		return runs.StartResponse{}, err
	}
	return api.Agents.Runs.StartRun(r.Context(), startRequest)
}

// getOwnedRun returns the run in the path, if the calling integration opened it.
func (api *API) getOwnedRun(r *request) (run runs.Run, err error) {
	if r.integration == "" {
		return run, errNotIntegration
	}
	err = api.Ledger.View(func(reader *ledger.Reader) error {
		if run, err = runs.FindByPrefix(reader, r.PathValue("id")); err != nil || run.Actor != "integration:"+r.integration {
			return fmt.Errorf("%w: this integration opened no run %.80q", egress.ErrInvalid, r.PathValue("id"))
		}
		return nil
	})
	return run, err
}

type runStatus struct {
	ID    uuid.UUID  `json:"id"`
	State runs.State `json:"state"`
}

func (api *API) renewRun(r *request) (runStatus, error) {
	run, err := api.getOwnedRun(r)
	if err == nil {
		err = api.Agents.Runs.RenewLease(run.ID)
	}
	return runStatus{run.ID, run.State}, err
}

func (api *API) endRun(r *request) (runStatus, error) {
	run, err := api.getOwnedRun(r)
	if err != nil {
		return runStatus{}, err
	}
	outcome, err := api.readReport[runs.Outcome](r)
	if err == nil {
		run, err = api.Agents.Runs.EndRun(r.Context(), runs.EndRequest{ID: run.ID, Actor: run.Actor, Outcome: outcome})
	}
	return runStatus{run.ID, run.State}, err
}
