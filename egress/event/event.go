// Package event records and logs events that modify no message: system events, rejected input and recovered panics.
package event

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"uuid"

	"golang.org/x/time/rate"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/policy/detect"
)

// Recorder records events, with their secrets masked.
type Recorder struct {
	ledger           *ledger.Ledger
	credentials      *detect.CredentialRegistry
	log              *slog.Logger
	rejectionLimiter rejectionLimiter
	// isDiskFull is set if the last disk record is DISK_FULL.
	isDiskFull atomic.Bool
}

// NewRecorder returns the Recorder of l.
func NewRecorder(l *ledger.Ledger, credentials *detect.CredentialRegistry, log *slog.Logger) *Recorder {
	return &Recorder{ledger: l, credentials: credentials, log: log, rejectionLimiter: rejectionLimiter{Limiter: rate.NewLimiter(20, 500), counts: map[rejectionKey]int{}}}
}

// Logger returns the logger that receives alerts.
func (rec *Recorder) Logger() *slog.Logger { return rec.log }

// Record appends r, a record that changes no item, such as a start or an outage. A non-empty text becomes its detail.
func (rec *Recorder) Record(ctx context.Context, r chain.Record, text string) error {
	err := rec.ledger.Update(ctx, func(tx *ledger.Tx) error {
		r = rec.AppendWithNote(tx, r, text)
		return nil
	})
	if err == nil {
		rec.LogAlert(r)
	}
	return err
}

// AppendWithNote is Record inside tx, without the alert.
func (rec *Recorder) AppendWithNote(tx *ledger.Tx, r chain.Record, note string) chain.Record {
	r.ID = ledger.NewID()
	if note != "" {
		r.DetailSHA256 = ledger.PutJSON(tx, r.Owner(), egress.DecisionDetail{Note: rec.credentials.Detector().Mask(note)})
	}
	return tx.Append(r)
}

// CheckDisk reports whether the ledger is writable, and records each change of that state.
func (rec *Recorder) CheckDisk(ctx context.Context) (isWritable bool, err error) {
	diskErr := rec.ledger.CheckWritable()
	switch wasFull := rec.isDiskFull.Swap(diskErr != nil); {
	case diskErr != nil && !wasFull:
		rec.log.Error("the ledger is not writable; submission and delivery are suspended", "error", diskErr)
		err = rec.Record(ctx, chain.Record{Type: chain.DiskFull}, diskErr.Error())
	case diskErr == nil && wasFull:
		rec.log.Info("the ledger is writable; submission and delivery are resumed")
		err = rec.Record(ctx, chain.Record{Type: chain.DiskFreed}, "")
	}
	return diskErr == nil, err
}

// AlertRecordTypes are the record types that require an operator's attention.
var AlertRecordTypes = []chain.Type{
	chain.VerificationFailed, chain.MessageUnknown, chain.MessageFailed, chain.MessageStalled,
	chain.UpstreamDown, chain.PolicyRejected, chain.AnchorDown, chain.NoticeDown, chain.LedgerVerificationFailed,
	chain.DiskFull, chain.SecretInPrompt, chain.RunLost, chain.HubDown, chain.ClockStepped, chain.InternalError,
}

// LogAlert logs r if it is an alert, a refusal or a hold.
func (rec *Recorder) LogAlert(r chain.Record) {
	var level slog.Level
	var text string
	switch {
	case slices.Contains(AlertRecordTypes, r.Type):
		level, text = slog.LevelError, "alert: "+string(r.Type)
	case r.Type == chain.MessageRefused:
		level, text = slog.LevelWarn, "refused"
	case r.Type == chain.MessageHeld:
		level, text = slog.LevelInfo, "held for approval"
	default:
		return
	}
	attrs := []slog.Attr{slog.Uint64("seq", r.Seq)}
	if r.Message != uuid.Nil() {
		attrs = append(attrs, slog.String("message", r.Message.String()), slog.String("agent", r.Agent))
	}
	if r.Cause != "" {
		attrs = append(attrs, slog.String("cause", r.Cause))
	}
	if len(r.Rules) > 0 {
		attrs = append(attrs, slog.Any("rules", r.Rules))
	}
	rec.log.LogAttrs(context.Background(), level, text, attrs...)
}
