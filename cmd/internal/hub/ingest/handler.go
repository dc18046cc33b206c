// Package ingest serves the fleet protocol: it enrols sidecars, and verifies and indexes their record batches.
package ingest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"uuid"

	"golang.org/x/sync/semaphore"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/ledger/chain"
)

const (
	// Batches and responses have separate memory limits, so that neither can starve the other.
	batchMemoryBytes, responseMemoryBytes = 16 * fleet.MaxBatchBytes, fleet.MaxResponseBytes + 64<<20
	// uploadTimeout bounds how long a slow sidecar holds reserved memory.
	uploadTimeout = 30 * time.Second
)

// memoryLimiter bounds the memory of large bodies. It admits one body per ledger, so that no ledger starves the others.
type memoryLimiter struct {
	byteSemaphore *semaphore.Weighted
	ledgerLocks   sync.Map
}

func newMemoryLimiter(bytes int64) *memoryLimiter {
	return &memoryLimiter{byteSemaphore: semaphore.NewWeighted(bytes)}
}

func (l *memoryLimiter) acquire(ctx context.Context, ledger, bytes int64) (release func(), err error) {
	stored, _ := l.ledgerLocks.LoadOrStore(ledger, semaphore.NewWeighted(1))
	ledgerLock, _ := stored.(*semaphore.Weighted)
	if err := ledgerLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := l.byteSemaphore.Acquire(ctx, bytes); err != nil {
		ledgerLock.Release(1)
		return nil, err
	}
	return func() {
		l.byteSemaphore.Release(bytes)
		ledgerLock.Release(1)
	}, nil
}

func newStatusError(status int, format string, args ...any) error {
	return &fleet.StatusError{Status: status, Message: fmt.Sprintf(format, args...)}
}

// uplinkRequest is a request from an authenticated sidecar.
type uplinkRequest struct {
	*http.Request
	sidecarCredentials
	enrolmentName string
	body          []byte
}

// Handler serves the fleet protocol.
type Handler struct {
	Store *store.Store
	RPC   *rpc.Client
}

// RegisterRoutes adds the routes of the fleet protocol to mux.
func (h *Handler) RegisterRoutes(mux *http.ServeMux) {
	// Ingestion is limited to half of the database connections; the rest are reserved for operator requests.
	ingestSemaphore := semaphore.NewWeighted(int64(max(1, h.Store.DB.Config().MaxConns/2)))
	ledger := "POST " + fleet.PathPrefix + "ledgers/{ledger}/"
	mux.Handle("POST "+fleet.PathPrefix+"join", h.newUplinkHandler(fleet.MaxSmallBodyBytes, nil, wrapJSONHandler(
		func(c uplinkRequest, request fleet.JoinRequest) (fleet.JoinResponse, error) {
			return h.handleJoin(c.Context(), c.sidecarCredentials, c.enrolmentName, request)
		})))
	mux.Handle(ledger+"records", h.newUplinkHandler(fleet.MaxBatchBytes, newMemoryLimiter(batchMemoryBytes), func(c uplinkRequest) (fleet.BatchResponse, error) {
		if err := ingestSemaphore.Acquire(c.Context(), 1); err != nil {
			return fleet.BatchResponse{}, err
		}
		defer ingestSemaphore.Release(1)
		return h.ingestBatch(c.Context(), c.ledgerID, c.body)
	}))
	mux.Handle(ledger+"requests", h.newUplinkHandler(fleet.MaxSmallBodyBytes, nil, wrapJSONHandler(
		func(c uplinkRequest, p fleet.PollRequest) ([]fleet.Request, error) {
			return h.pollRequests(c.Context(), c.sidecarCredentials, p)
		})))
	mux.Handle(ledger+"answers/{id}", h.newUplinkHandler(fleet.MaxResponseBytes, newMemoryLimiter(responseMemoryBytes), wrapJSONHandler(
		func(c uplinkRequest, a fleet.Response) (struct{}, error) {
			id, _ := uuid.Parse(c.PathValue("id")) // No request has the nil id.
			return struct{}{}, h.RPC.StoreResponse(c.Context(), c.ledgerID, id, a)
		})))
}

func wrapJSONHandler[In, Out any](handle func(uplinkRequest, In) (Out, error)) func(uplinkRequest) (Out, error) {
	return func(c uplinkRequest) (out Out, err error) {
		var in In
		if err := json.Unmarshal(c.body, &in); err != nil {
			return out, newStatusError(http.StatusBadRequest, "the body: %v", err)
		}
		return handle(c, in)
	}
}

// newUplinkHandler authenticates the sidecar and checks maxBodyBytes before it reads the body.
func (h *Handler) newUplinkHandler[Out any](maxBodyBytes int64, memory *memoryLimiter, handle func(uplinkRequest) (Out, error)) http.HandlerFunc {
	run := func(w http.ResponseWriter, r *http.Request) (out Out, err error) {
		c := uplinkRequest{Request: r}
		if c.sidecarCredentials, err = parseCredentials(r); err != nil {
			return out, err
		}
		if c.enrolmentName, err = h.authenticateSidecar(r.Context(), c.sidecarCredentials); err != nil {
			return out, err
		}
		if r.ContentLength < 0 || r.ContentLength > maxBodyBytes {
			return out, newStatusError(http.StatusRequestEntityTooLarge, "give a Content-Length of at most %d", maxBodyBytes)
		}
		// Small bodies are bounded by the number of connections, and never wait behind large ones.
		if r.ContentLength > fleet.MaxSmallBodyBytes {
			release, err := memory.acquire(r.Context(), c.ledgerID, r.ContentLength)
			if err != nil {
				return out, err
			}
			defer release()
		}
		if c.body, err = readBody(w, r); err != nil {
			return out, newStatusError(http.StatusBadRequest, "the body: %v", err)
		}
		return handle(c)
	}
	return func(w http.ResponseWriter, r *http.Request) {
		out, err := run(w, r)
		if refusal, refused := errors.AsType[*fleet.StatusError](err); refused {
			http.Error(w, refusal.Message, refusal.Status)
		} else if err != nil {
			if !errors.Is(err, context.Canceled) && h.Store.FailureLogLimiter.Allow() {
				h.Store.Log.Error("a sidecar's call failed", "route", r.Pattern, "error", err)
			}
			http.Error(w, store.DatabaseErrorText+", or is stopping", http.StatusServiceUnavailable)
		} else {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(out) // The sidecar has disconnected and will retry.
		}
	}
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	conn, body := http.NewResponseController(w), make([]byte, r.ContentLength)
	if err := conn.SetReadDeadline(time.Now().Add(uploadTimeout)); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(r.Body, body); err != nil {
		return nil, err
	}
	return body, conn.SetReadDeadline(time.Time{})
}

func parseCredentials(r *http.Request) (c sidecarCredentials, err error) {
	token, secret := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), r.Header.Get(fleet.SecretHeader)
	if len(secret) < 16 {
		return c, newStatusError(http.StatusUnauthorized, "give a token, and the ledger's secret in %s", fleet.SecretHeader)
	}
	if text := r.PathValue("ledger"); text != "" {
		if c.ledgerID, err = strconv.ParseInt(text, 10, 64); err != nil || c.ledgerID <= 0 {
			return c, errLedgerForbidden
		}
	}
	c.tokenDigest, c.secretDigest = chain.Sum([]byte(token)), chain.Sum([]byte(secret))
	return c, nil
}

// pollRequests long-polls for the requests addressed to the ledger in c.
func (h *Handler) pollRequests(ctx context.Context, c sidecarCredentials, p fleet.PollRequest) ([]fleet.Request, error) {
	notified, stop := h.Store.Bus.Subscribe(store.LedgerTopic(c.ledgerID))
	defer stop()
	var polled time.Time
	if err := h.Store.DB.QueryRow(ctx, `UPDATE ledgers SET seen = now(), polled = now(), told = $2 WHERE id = $1 RETURNING polled`,
		c.ledgerID, min(p.RecordCount, math.MaxInt64)).Scan(&polled); err != nil {
		return nil, err
	}
	for timeout := time.After(fleet.PollTimeout); ; {
		if requests, err := h.RPC.DeliverRequests(ctx, c.ledgerID, p.InProgressIDs); len(requests) > 0 || p.NoWait || err != nil {
			return requests, err
		}
		select {
		case <-notified:
		case <-timeout:
			return nil, nil
		case <-ctx.Done():
			// Mark the disconnected sidecar offline so that no caller waits for it. If the update fails, store.IsOnlineSQL
			// becomes false after its timeout.
			cleanupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			_, _ = h.Store.DB.Exec(cleanupCtx, `UPDATE ledgers SET polled = NULL WHERE id = $1 AND polled = $2`, c.ledgerID, polled)
			cancel()
			return nil, ctx.Err()
		}
		// The token may have been revoked meanwhile.
		if _, err := h.authenticateSidecar(ctx, c); err != nil {
			return nil, err
		}
	}
}
