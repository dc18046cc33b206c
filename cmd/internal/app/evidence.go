package app

import (
	"context"
	"fmt"
	"time"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/egress/audit"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
)

const (
	// anchorTimeout bounds the wait for an anchor at startup and shutdown.
	anchorTimeout     = 5 * time.Second
	retentionInterval = time.Hour
)

// verificationResult is stored in the ledger, so that restarts neither repeat nor defer a verification.
type verificationResult struct {
	VerifiedAt time.Time `json:"at"`
	ErrorText  string    `json:"problem,omitempty"`
}

var lastVerificationTable = ledger.NewTable[verificationResult]("verified")

func (s *sidecar) startEvidence(ctx context.Context) error {
	l := s.services.Ledger
	anchors, targets, err := s.config.BuildAnchors()
	if err != nil {
		return err
	}
	publisher := anchor.NewPublisher(l, anchors, s.logger, s.services.Events.Record)
	s.anchorPublisher = publisher
	checkCtx, cancel := context.WithTimeout(ctx, anchorTimeout)
	defer cancel()
	if err := publisher.CheckAnchors(checkCtx); err != nil {
		return err
	}
	if err := targets.Save(ctx, l); err != nil {
		return err
	}
	// Delivery may have consumed the grace period, so the final checkpoint has its own timeout.
	s.app.addStopFunc(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), anchorTimeout)
		defer cancel()
		return publisher.PublishCheckpoint(ctx)
	})
	return nil
}

// startEvidenceTasks starts anchoring, retention and verification, which run between SERVER_STARTED and SERVER_STOPPED.
func (s *sidecar) startEvidenceTasks() error {
	s.app.runNowAndPeriodically(s.config.AnchorInterval, "anchoring", s.anchorPublisher.PublishCheckpoint)
	periods := retention.Periods{Mail: config.DaysToDuration(s.config.RetainMailDays), Context: config.DaysToDuration(s.config.RetainContextDays)}
	s.app.runNowAndPeriodically(retentionInterval, "erasing old content", func(ctx context.Context) error {
		return s.services.Retention.ExpireContent(ctx, periods)
	})
	last, err := ledger.Read(s.services.Ledger, func(r *ledger.Reader) verificationResult {
		stored, _ := lastVerificationTable.Get(r, nil)
		return stored
	})
	s.anchorPublisher.SetVerificationResult(last.VerifiedAt, last.ErrorText)
	if interval := s.config.VerifyInterval; interval > 0 {
		s.app.runPeriodically(min(interval, 10*time.Minute), "verifying the ledger", func(ctx context.Context) (err error) {
			if time.Since(last.VerifiedAt).Abs() >= interval {
				last, err = s.verifyLedger(ctx)
			}
			return err
		})
	}
	return err
}

// verifyLedger verifies the ledger and records the result. An incomplete verification counts as failed.
func (s *sidecar) verifyLedger(ctx context.Context) (verificationResult, error) {
	l := s.services.Ledger
	report, err := audit.Verify(ctx, l, audit.VerifyOptions{RunInBackground: true}, func(audit.Progress) error { return nil })
	if ctx.Err() != nil {
		return verificationResult{}, ctx.Err()
	}
	result := verificationResult{l.Now(), report.FailureReason}
	record := chain.Record{Type: chain.LedgerVerified, Count: int(report.RecordCount)}
	if err != nil {
		result.ErrorText, record.Cause = fmt.Sprintf("the check could not be finished: %v", err), "incomplete"
	}
	if result.ErrorText != "" {
		record.Type = chain.LedgerVerificationFailed
		s.logger.Error("the ledger does not verify", "problem", result.ErrorText)
	}
	s.anchorPublisher.SetVerificationResult(result.VerifiedAt, result.ErrorText)
	if err := s.services.Events.Record(ctx, record, result.ErrorText); err != nil {
		return result, err
	}
	return result, l.Update(ctx, func(tx *ledger.Tx) error {
		lastVerificationTable.Put(tx, nil, result)
		return nil
	})
}

const erasureRetryInterval = 5 * time.Second

// resumeErasures completes interrupted erasures in the background. It must precede startFleet and startControl.
func (s *sidecar) resumeErasures(ctx context.Context) error {
	if err := s.services.Retention.RecoverErasures(ctx); err != nil {
		return err
	}
	s.app.runNowAndPeriodically(erasureRetryInterval, "resuming an erasure", s.services.Retention.ResumeErasures)
	return nil
}
