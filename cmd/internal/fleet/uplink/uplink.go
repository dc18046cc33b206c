// Package uplink connects a sidecar to a hub: it replicates the ledger and executes the hub's requests. The sidecar opens
// every connection, and mail delivery never blocks on the hub.
package uplink

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
	"uuid"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/sync/semaphore"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/backoff"
	"github.com/outseal/outseal/ledger/chain"
)

var retryBackoff = backoff.Policy{Min: 50 * time.Millisecond, Max: 5 * time.Second}

const (
	// outageAlertDelay is how long requests may fail before an alert. It exceeds the time of a replica restart.
	outageAlertDelay = 30 * time.Second
	// maxBackgroundRequests bounds the concurrent queries and erasures.
	maxBackgroundRequests = 4
)

// Options configures the connection to a hub.
type Options struct {
	URL       string
	Token     fleet.Token
	Transport http.RoundTripper
	Host      string
	Logger    *slog.Logger
}

// Uplink replicates a ledger to a hub and executes the hub's requests.
type Uplink struct {
	Options
	services *core.Services
	ledger   *ledger.Ledger
	client   *fleet.Client
	hubKey   note.Verifier

	// uploadLock is held during a join or batch upload. It guards replicatedCount and indexSecret.
	uploadLock *semaphore.Weighted
	// version is 0 until the next join. Only the hub stores the replication cursor, so a crash on either side cannot make
	// the two disagree.
	version         atomic.Int64
	replicatedCount uint64
	indexSecret     fleet.IndexSecret

	backgroundSemaphore *semaphore.Weighted
	responseGroup       sync.WaitGroup

	// policyMu is held while a policy is applied. It guards hasLocalPolicy.
	policyMu       sync.Mutex
	hasLocalPolicy bool

	mu            sync.Mutex
	inProgressIDs map[uuid.UUID]bool
	// failingSince maps each failing loop to the time of its first failure.
	failingSince map[string]time.Time
	isDown       bool
}

// New returns an Uplink without contacting the hub.
func New(services *core.Services, o Options) (*Uplink, error) {
	hubKey, err := note.NewVerifier(o.Token.HubKey)
	if err != nil {
		return nil, err
	}
	l := services.Ledger
	return &Uplink{
		Options: o, services: services, ledger: l, hubKey: hubKey,
		client:     &fleet.Client{URL: o.URL, Token: o.Token, Secret: fmt.Sprintf("%x", l.ComputeIndexKey("hub", o.Token.HubKey)), Transport: o.Transport},
		uploadLock: semaphore.NewWeighted(1), backgroundSemaphore: semaphore.NewWeighted(maxBackgroundRequests),
		inProgressIDs: map[uuid.UUID]bool{}, failingSince: map[string]time.Time{},
	}, nil
}

// runLoopWithBackoff repeats step until ctx is canceled or the ledger closes, with exponential backoff on errors.
func (u *Uplink) runLoopWithBackoff(ctx context.Context, loop string, step func(context.Context) error) {
	for retryIndex := 0; ; {
		err := step(ctx)
		if ctx.Err() != nil || errors.Is(err, ledger.ErrClosed) {
			return
		}
		u.recordConnectivity(ctx, loop, err)
		if err == nil {
			retryIndex = 0
			continue
		}
		u.version.Store(0)
		retryBackoff.Wait(ctx, retryIndex)
		retryIndex++
	}
}

// recordConnectivity appends a record when the uplink goes down or recovers.
func (u *Uplink) recordConnectivity(ctx context.Context, loop string, loopErr error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if loopErr == nil {
		delete(u.failingSince, loop)
	} else if u.failingSince[loop].IsZero() {
		u.failingSince[loop] = time.Now()
		u.Logger.Warn("a call to the hub failed; mail goes on", "doing", loop, "error", loopErr)
	}
	statusErr, isStatusErr := errors.AsType[*fleet.StatusError](loopErr)
	var err error
	switch {
	case u.isDown && len(u.failingSince) == 0:
		err = u.services.Events.Record(ctx, chain.Record{Type: chain.HubUp}, u.URL)
	case !u.isDown && loopErr != nil && (time.Since(u.failingSince[loop]) > outageAlertDelay || isStatusErr && statusErr.Status == http.StatusUnauthorized):
		err = u.services.Events.Record(ctx, chain.Record{Type: chain.HubDown}, fmt.Sprintf("%s: %v", u.URL, loopErr))
	default:
		return
	}
	if err == nil {
		u.isDown = !u.isDown
	}
}

// ensureJoined returns the hub's ID for this version of the ledger, joining first if necessary.
func (u *Uplink) ensureJoined(ctx context.Context) (int64, error) {
	if version := u.version.Load(); version != 0 {
		return version, nil
	}
	if err := u.uploadLock.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer u.uploadLock.Release(1)
	return u.joinLocked(ctx)
}

// joinLocked requires uploadLock to be held.
func (u *Uplink) joinLocked(ctx context.Context) (int64, error) {
	if version := u.version.Load(); version != 0 {
		return version, nil
	}
	matched, indexSecret, err := u.requestJoin(ctx, false)
	if err == nil && matched.ID == 0 {
		const text = "the hub has other records under this ledger's name: the data directory was rolled back or copied"
		if err := u.services.Events.Record(ctx, chain.Record{Type: chain.LedgerVerificationFailed, Cause: "hub"}, text); err != nil {
			return 0, err
		}
		if matched, indexSecret, err = u.requestJoin(ctx, true); err == nil && matched.ID == 0 {
			err = errors.New(text)
		}
	}
	if err != nil {
		return 0, err
	}
	u.replicatedCount, u.indexSecret = matched.Size, indexSecret
	u.version.Store(matched.ID)
	return matched.ID, nil
}

// verifyVersionOwnership fails if a copy of the data directory now owns version. Both sidecars would receive its votes and
// send the mail.
func (u *Uplink) verifyVersionOwnership(ctx context.Context, version int64) error {
	matched, _, err := u.requestJoin(ctx, false)
	if err == nil && matched.ID != version {
		err = errors.New("another sidecar has a copy of this one's data directory")
	}
	return err
}

// requestJoin returns the longest of the hub's versions that is a prefix of the ledger, if any.
func (u *Uplink) requestJoin(ctx context.Context, diverged bool) (matched fleet.LedgerVersion, indexSecret fleet.IndexSecret, err error) {
	signed, err := u.ledger.Signer.Checkpoint()
	if err != nil {
		return matched, nil, err
	}
	response, err := u.client.Join(ctx, fleet.JoinRequest{Key: u.ledger.Signer.PublicKey(), Checkpoint: string(signed), Host: u.Host, HasDiverged: diverged})
	if err != nil {
		return matched, nil, err
	}
	for _, v := range response.Versions {
		extends, err := u.ledger.IsConsistentWith(v.Checkpoint)
		if err != nil {
			return matched, nil, err
		}
		if extends && v.Size >= matched.Size {
			matched = v
		}
	}
	return matched, response.IndexSecret, nil
}
