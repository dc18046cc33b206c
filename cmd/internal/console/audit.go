package console

import (
	"encoding/json"
	"errors"
	"net/url"
	"strconv"
	"strings"
	"uuid"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
)

type searchView struct {
	admin.SearchPage
	Query    admin.SearchQuery
	States   []item.State
	OlderURL string
}

func parseSearchQuery(form url.Values) (admin.SearchQuery, error) {
	q := admin.SearchQuery{Text: form.Get("q"), Agent: strings.TrimSpace(form.Get("agent")), Limit: pageSize}
	if state := form.Get("state"); state != "" {
		if err := q.State.UnmarshalText([]byte(state)); err != nil {
			return q, newBadRequestError(err.Error())
		}
	}
	if before := form.Get("before"); before != "" && q.BeforeID.UnmarshalText([]byte(before)) != nil {
		return q, newBadRequestError("`before` is not a message's id")
	}
	return q, nil
}

func (c *Console) handleSearch(r *pageRequest) (err error) {
	model := searchView{States: item.States}
	if model.Query, err = parseSearchQuery(r.Form); err != nil {
		return err
	}
	if model.SearchPage, err = admin.SearchMessages.Call(r.Context(), c.Service, model.Query); err != nil {
		return err
	}
	if model.Next != uuid.Nil() {
		model.OlderURL = r.buildPageLink("search", "before", model.Next.String())
	}
	return c.renderPage(r, searchPage, "Messages", model)
}

type ledgerView struct {
	admin.RecordPage
	Chain    admin.LedgerStatus
	Type     chain.Type
	Agent    string
	Types    []chain.Type
	OlderURL string
}

// OlderCount returns the number of records before this page.
func (v ledgerView) OlderCount() uint64 { return v.Next - 1 }

func formatRecord(r chain.Record) (string, error) {
	text, err := json.MarshalIndent(r, "", "  ")
	return escapeInvisible(string(text)), err
}

func (c *Console) handleLedger(r *pageRequest) (err error) {
	model := ledgerView{Types: chain.Types, Agent: strings.TrimSpace(r.Form.Get("agent"))}
	query := admin.RecordQuery{Agent: model.Agent}
	if name := r.Form.Get("type"); name != "" {
		if model.Type, err = chain.ParseType(name); err != nil {
			return newBadRequestError(err.Error())
		}
		query.Types = []chain.Type{model.Type}
	}
	before, _ := strconv.ParseUint(r.Form.Get("before"), 10, 64) // The default, 0, starts at the newest record.
	if model.RecordPage, err = admin.ListLatestRecords.Call(r.Context(), c.Service, admin.RecordPageQuery{RecordQuery: query, BeforeSeq: before, Limit: pageSize}); err != nil {
		return err
	}
	if model.Chain, err = admin.GetLedgerStatus.Call(r.Context(), c.Service, admin.None{}); err != nil {
		return err
	}
	if model.Next > 0 {
		model.OlderURL = r.buildPageLink("ledger", "before", strconv.FormatUint(model.Next, 10))
	}
	return c.renderPage(r, ledgerPage, "Ledger", model)
}

func (c *Console) handleProof(r *pageRequest) error {
	proof, err := admin.BuildProof.Call(r.Context(), c.Service, r.PathValue("id"))
	if err != nil {
		return err
	}
	file, err := json.Marshal(proof)
	if err != nil {
		return err
	}
	return r.writeDownload(proof.Message.String()+".proof.json", file)
}

func (c *Console) handleCheckpoint(r *pageRequest) error {
	status, err := admin.GetLedgerStatus.Call(r.Context(), c.Service, admin.None{})
	if err != nil {
		return err
	} else if status.CheckpointError != "" {
		return errors.New(status.CheckpointError)
	}
	return r.writeDownload("checkpoint.txt", status.Checkpoint)
}
