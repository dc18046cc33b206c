// Package anchor publishes checkpoints, and optionally all records and content, where the ledger's host cannot modify them.
package anchor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// publishTimeout ends an attempt on an unresponsive anchor. An archive with a backlog keeps its uploaded segments.
const publishTimeout = 2 * time.Minute

// Publisher publishes a ledger's checkpoints to its anchors. CheckAnchors and PublishCheckpoint must not overlap.
type Publisher struct {
	ledger *ledger.Ledger
	log    *slog.Logger
	// recordEvent appends a record and sends an alert.
	recordEvent func(context.Context, chain.Record, string) error
	anchors     []*trackedAnchor
	loggedSize  uint64

	mu                sync.Mutex
	verifiedAt        time.Time
	verificationError string
}

type trackedAnchor struct {
	Anchor
	// state is guarded by Publisher.mu.
	state State
	// isChecked is set while state.Size is known to match the anchor.
	isChecked bool
	// lastRecordType is the type of the last record about the anchor.
	lastRecordType chain.Type
}

// NewPublisher returns a Publisher that calls recordEvent when an anchor fails or recovers.
func NewPublisher(l *ledger.Ledger, anchors []Anchor, log *slog.Logger, recordEvent func(context.Context, chain.Record, string) error) *Publisher {
	p := &Publisher{ledger: l, log: log, recordEvent: recordEvent}
	for _, a := range anchors {
		p.anchors = append(p.anchors, &trackedAnchor{Anchor: a, state: State{Name: a.Name()}, lastRecordType: chain.AnchorUp})
	}
	return p
}

// runOnAnchors runs action on all anchors concurrently, so that an unresponsive one delays no other.
func (p *Publisher) runOnAnchors(action func(i int, a *trackedAnchor) error) []error {
	errs := make([]error, len(p.anchors))
	var wg sync.WaitGroup
	for i, a := range p.anchors {
		wg.Go(func() { errs[i] = action(i, a) })
	}
	wg.Wait()
	return errs
}

// CheckAnchors fails if the ledger was rolled back or has diverged from an anchor. An unreachable anchor is checked before
// the next write to it.
func (p *Publisher) CheckAnchors(ctx context.Context) error {
	for i, err := range p.runOnAnchors(func(_ int, a *trackedAnchor) error { return p.checkAnchor(ctx, a) }) {
		if errors.Is(err, errDiverged) {
			return fmt.Errorf("%s disagrees with the ledger in %s: %w\n"+
				"hint: keep the directory as evidence; to go on from a backup, use `outseal restore`", p.anchors[i].Name(), p.ledger.Dir(), err)
		}
	}
	return nil
}

func (p *Publisher) checkAnchor(ctx context.Context, a *trackedAnchor) error {
	size, err := a.checkConsistency(ctx, p.ledger)
	if err == nil {
		p.recordSuccess(a, size)
	}
	return err
}

func (p *Publisher) recordSuccess(a *trackedAnchor, size uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a.isChecked, a.state.Size, a.state.LastSuccess = true, size, p.ledger.Now()
}

// PublishCheckpoint writes a checkpoint to the log and to each anchor, if there are new records. An anchor's failure is
// recorded, not returned.
func (p *Publisher) PublishCheckpoint(ctx context.Context) error {
	size := p.ledger.Size()
	if size == p.loggedSize && !slices.ContainsFunc(p.anchors, func(a *trackedAnchor) bool { return !a.isChecked || a.state.Size < size }) {
		return nil
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	// Checking a witness advances it, so the checkpoint is signed afterwards.
	errs := p.runOnAnchors(func(_ int, a *trackedAnchor) error {
		if a.isChecked {
			return nil
		}
		timeoutCtx, cancel := context.WithTimeout(timeoutCtx, computeCheckTimeout(ctx))
		defer cancel()
		return p.checkAnchor(timeoutCtx, a)
	})
	to, err := p.signCheckpoint()
	if err != nil {
		return err
	}
	cosignatures := make([][]byte, len(p.anchors))
	errs = p.runOnAnchors(func(i int, a *trackedAnchor) (err error) {
		if errs[i] != nil {
			return errs[i]
		}
		if cosignatures[i], err = a.publishCheckpoint(timeoutCtx, p.ledger, a.state.Size, to); err == nil {
			p.recordSuccess(a, to.Size)
		}
		return err
	})
	if errors.Is(ctx.Err(), context.Canceled) {
		// Errors caused by cancellation do not indicate an anchor failure.
		for _, a := range p.anchors {
			a.isChecked = false
		}
		return ctx.Err()
	}
	ctx = context.WithoutCancel(ctx)
	for i, a := range p.anchors {
		err = errors.Join(err, p.recordStateChange(ctx, a, errs[i]))
	}
	return errors.Join(err, saveWitnessedCheckpoint(ctx, p.ledger, to.signedNote, slices.Concat(cosignatures...)))
}

// computeCheckTimeout reserves most of the time until ctx's deadline for publishing to responsive anchors.
func computeCheckTimeout(ctx context.Context) time.Duration {
	timeout := 10 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/3)
	}
	return timeout
}

func (p *Publisher) signCheckpoint() (to signedCheckpoint, err error) {
	if to.signedNote, err = p.ledger.Signer.SaveCheckpoint(); err != nil {
		return to, err
	}
	if to.Checkpoint, err = chain.ReadCheckpoint(to.signedNote); err == nil && to.Size != p.loggedSize {
		p.loggedSize = to.Size
		p.log.Info("checkpoint", "records", to.Size, "note", string(to.signedNote))
	}
	return to, err
}

// recordStateChange updates a's state from anchorErr, and records an event if the state changed.
func (p *Publisher) recordStateChange(ctx context.Context, a *trackedAnchor, anchorErr error) error {
	r, text := chain.Record{Type: chain.AnchorUp}, a.Name()
	p.mu.Lock()
	a.state.Error = ""
	if anchorErr != nil {
		a.isChecked, a.state.Error = false, anchorErr.Error()
		r.Type, text = chain.AnchorDown, text+": "+anchorErr.Error()
	}
	if errors.Is(anchorErr, errDiverged) {
		r.Type, r.Cause, p.verificationError = chain.LedgerVerificationFailed, "anchor", text
	}
	p.mu.Unlock()
	if r.Type == a.lastRecordType {
		return nil
	}
	a.lastRecordType = r.Type
	if anchorErr != nil {
		p.log.Error("anchoring failed; mail delivery continues", "anchor", a.Name(), "error", anchorErr)
	}
	return p.recordEvent(ctx, r, text)
}

// SetVerificationResult stores the result of the last ledger verification. verificationError is empty if it passed.
func (p *Publisher) SetVerificationResult(at time.Time, verificationError string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.verifiedAt, p.verificationError = at, verificationError
}

// Status returns the anchoring and verification status of the ledger.
func (p *Publisher) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := Status{Origin: p.ledger.Signer.Origin(), RecordCount: p.ledger.Size(), Anchors: []State{}, VerifiedAt: p.verifiedAt, VerificationError: p.verificationError}
	for _, a := range p.anchors {
		s.Anchors, s.AnchoredCount = append(s.Anchors, a.state), max(s.AnchoredCount, a.state.Size)
	}
	return s
}

// Status reports how much of the ledger is anchored outside its data directory.
type Status struct {
	Origin      string `json:"origin"`
	RecordCount uint64 `json:"records"`
	// AnchoredCount is the size of the largest checkpoint that any anchor holds.
	AnchoredCount uint64 `json:"anchored"`
	// Anchors is empty if checkpoints go only to the process log.
	Anchors []State `json:"anchors"`
	// VerifiedAt is the time of the last ledger verification, and VerificationError its error, if any.
	VerifiedAt        time.Time `json:"verified,omitzero"`
	VerificationError string    `json:"problem,omitempty"`
}

// State is the status of one anchor.
type State struct {
	Name string `json:"name"`
	Size uint64 `json:"size"`
	// LastSuccess is the time of the last successful request.
	LastSuccess time.Time `json:"reached,omitzero"`
	// Error is set while the anchor is failing.
	Error string `json:"error,omitempty"`
}
