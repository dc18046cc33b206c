package console

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
)

const (
	pageSize = 50
	// longPollTimeout is shorter than the idle timeouts of common proxies.
	longPollTimeout = 25 * time.Second
)

type queueView struct {
	admin.QueuePage
	Query admin.QueueQuery
	// PreviousURL and NextURL are empty if there is no such page.
	PreviousURL, NextURL string
}

func (v queueView) FirstPosition() int { return v.Offset + 1 }
func (v queueView) LastPosition() int  { return v.Offset + len(v.Items) }

func (v queueView) IsFiltered() bool { return v.Query.Agent+v.Query.Rule+v.Query.SearchText != "" }

func parseQueueQuery(form url.Values) admin.QueueQuery {
	offset, _ := strconv.Atoi(form.Get("from")) // The default, 0, is the first page.
	return admin.QueueQuery{
		ErrorsOnly: form.Get("tray") == "trouble", NewestFirst: form.Get("order") == "newest",
		Agent: form.Get("agent"), Rule: form.Get("rule"), SearchText: strings.TrimSpace(form.Get("q")),
		Offset: offset, Limit: pageSize,
	}
}

func (c *Console) handleQueue(r *pageRequest) error {
	model := queueView{Query: parseQueueQuery(r.Form)}
	var err error
	if model.QueuePage, err = admin.ListQueue.Call(r.Context(), c.Service, model.Query); err != nil {
		return err
	}
	if model.Offset > 0 {
		model.PreviousURL = r.buildPageLink("./", "from", strconv.Itoa(max(0, model.Offset-pageSize)))
	}
	if model.LastPosition() < model.MatchCount {
		model.NextURL = r.buildPageLink("./", "from", strconv.Itoa(model.LastPosition()))
	}
	title := "Queue"
	if pendingCount := model.HeldCount + model.ErrorCount; pendingCount > 0 {
		title = fmt.Sprintf("(%s) Queue", formatNumber(pendingCount))
	}
	return c.renderPage(r, queuePage, title, model)
}

// buildPageLink returns a link to page with this request's query, in which key is set to value.
func (r *pageRequest) buildPageLink(page, key, value string) string {
	query := removeNoticeParams(r.URL.Query())
	query.Set(key, value)
	return page + "?" + query.Encode()
}

func removeNoticeParams(query url.Values) url.Values {
	maps.DeleteFunc(query, func(key string, values []string) bool { return key == "done" || key == "n" || values[0] == "" })
	return query
}

// handleQueueChanges responds 200 when the queue changes, or 204 after longPollTimeout.
func (c *Console) handleQueueChanges(r *pageRequest) error {
	version, err := strconv.ParseUint(r.Form.Get("version"), 10, 64)
	if err != nil {
		return newBadRequestError("no version was given")
	}
	ctx, cancel := context.WithTimeout(r.Context(), longPollTimeout)
	defer cancel()
	if _, err = admin.WaitForQueueChange.Call(ctx, c.Service, version); err != nil && ctx.Err() != nil {
		r.w.WriteHeader(http.StatusNoContent)
		return nil
	}
	return err
}

type bulkReviewView struct {
	// Items can be decided together. Excluded lists the rest of the selection.
	Items, Excluded []view.Summary
	IsErrorQueue    bool
	Signing         signingMode
}

// handleBulkReview renders the explicit list of messages that a bulk decision applies to.
func (c *Console) handleBulkReview(r *pageRequest) error {
	var query admin.Query
	for _, text := range r.Form["id"] {
		id, err := uuid.Parse(text)
		if err != nil {
			return newBadRequestError("the selection is malformed")
		}
		query.IDs = append(query.IDs, id)
	}
	if len(query.IDs) == 0 || len(query.IDs) > maxBulkDecisions {
		return errInvalidSelection
	}
	selected, err := admin.ListMessages.Call(r.Context(), c.Service, query)
	if err != nil {
		return err
	}
	model := bulkReviewView{IsErrorQueue: r.Form.Get("tray") == "trouble", Signing: c.getSigningMode(r)}
	queueKind := item.ReviewQueue
	if model.IsErrorQueue {
		queueKind = item.ErrorQueue
	}
	for _, s := range selected {
		if s.State.QueueKind() == queueKind {
			model.Items = append(model.Items, s)
		} else {
			model.Excluded = append(model.Excluded, s)
		}
	}
	return c.renderPage(r, bulkReviewPage, "Decide together", model)
}
