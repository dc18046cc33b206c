package audit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
)

// VerifyOptions specifies the key, checkpoints and anchors to verify a ledger against.
type VerifyOptions struct {
	// TrustedKey, if set, must be the ledger's key, or a predecessor or successor of that key.
	TrustedKey  string   `json:"Key"`
	Checkpoints [][]byte `json:"Checkpoints"`
	// These anchors are checked in addition to those of the last server run.
	anchor.Targets
	// ChainOnly skips the content and state checks, which take most of the time.
	ChainOnly bool `json:"ChainOnly"`
	// RunInBackground limits verification to one worker, so that mail is not delayed.
	RunInBackground bool `json:"Background"`
}

// Report is the result of a verification.
type Report struct {
	OK          bool   `json:"ok"`
	RecordCount uint64 `json:"records"`
	// CheckpointedCount is the number of records that a signed checkpoint covers.
	CheckpointedCount uint64 `json:"checkpointed"`
	// UnanchoredCount is the number of records that no external checkpoint covers.
	UnanchoredCount uint64 `json:"unanchored"`
	// AnchorCount is the number of external checkpoints.
	AnchorCount int `json:"anchors"`
	// VerifiedBlobCount counts blobs that match their digests, ErasedBlobCount those with an erasure record.
	VerifiedBlobCount uint64 `json:"content"`
	ErasedBlobCount   uint64 `json:"erased"`
	// Warnings lists conditions that do not fail verification but are relevant to an auditor.
	Warnings      []string `json:"warnings,omitempty"`
	FirstBadSeq   uint64   `json:"first_bad_seq,omitempty"`
	FailureReason string   `json:"problem,omitempty"`
}

// Progress counts the completed and total records of a verification stage.
type Progress struct {
	Stage string `json:"Stage"`
	Done  uint64 `json:"Done"`
	Total uint64 `json:"Total"`
}

const recordsPerProgressUpdate = 1 << 14

// verificationError is an integrity violation, as opposed to a failure to run the check.
type verificationError struct{ error }

func newVerificationError(format string, args ...any) error {
	return verificationError{fmt.Errorf(format, args...)}
}

// finishReport records an integrity violation in the report, and returns any other error.
func (r *Report) finishReport(err error) (Report, error) {
	if bad, found := errors.AsType[*chain.BadRecordError](err); found {
		r.FirstBadSeq, r.FailureReason = bad.Seq, bad.Error()
	} else if errors.As(err, new(verificationError)) || errors.Is(err, anchor.ErrCorruptSegment) {
		r.FailureReason = err.Error()
	} else if err != nil {
		return Report{}, err
	}
	r.OK = err == nil
	return *r, nil
}

func (r *Report) setRecordCounts(v *chain.Verifier, externalCheckpoints []chain.Checkpoint) {
	r.RecordCount, r.CheckpointedCount, r.AnchorCount = v.Size(), v.CheckpointedSize(), len(externalCheckpoints)
	r.UnanchoredCount = r.RecordCount
	for _, c := range externalCheckpoints {
		if c.Size <= r.CheckpointedCount {
			r.UnanchoredCount = min(r.UnanchoredCount, r.RecordCount-c.Size)
		}
	}
}

// Verify checks a ledger's links, signatures, anchors, content and state.
func Verify(ctx context.Context, l *ledger.Ledger, c VerifyOptions, progress func(Progress) error) (Report, error) {
	r := new(Report)
	return r.finishReport(r.verifyLedger(ctx, l, c, progress))
}

func (r *Report) verifyLedger(ctx context.Context, l *ledger.Ledger, c VerifyOptions, progress func(Progress) error) error {
	if err := l.LogDamage(); err != nil {
		r.RecordCount = l.Size()
		return verificationError{err}
	}
	externalCheckpoints, err := r.loadExternalCheckpoints(ctx, l, c)
	if err != nil {
		return err
	}
	saved, err := l.Signer.LoadSavedCheckpoint()
	if err != nil {
		return verificationError{err}
	}
	size, v := l.Size(), chain.NewVerifier(append(slices.Clone(externalCheckpoints), saved)...)
	err = l.ScanRecords(ctx, 1, size, func(seq uint64, line []byte) error {
		if seq%recordsPerProgressUpdate == 0 {
			return errors.Join(v.AddRecord(line), progress(Progress{"records", seq, size}))
		}
		return v.AddRecord(line)
	})
	if err == nil {
		err = v.Finish()
	}
	r.setRecordCounts(v, externalCheckpoints)
	if err != nil {
		return err
	}
	if err := checkSigner(l, v, c.TrustedKey); err != nil || c.ChainOnly {
		return err
	}
	workers := runtime.GOMAXPROCS(0)
	if c.RunInBackground {
		workers = 1
	}
	return r.checkStoredData(ctx, l, size, workers, progress)
}

// checkSigner requests a new signed checkpoint, which also proves that l has the private key.
func checkSigner(l *ledger.Ledger, v *chain.Verifier, trusted string) error {
	if extends, err := l.IsConsistentWith(chain.Checkpoint{Size: v.Size(), Root: v.Root()}); err != nil {
		return err
	} else if !extends {
		return newVerificationError("the stored Merkle tree does not match the records")
	}
	if trusted == "" {
		return nil
	}
	if _, err := chain.NewKeyring(trusted); err != nil {
		return err
	}
	signed, err := l.Signer.Checkpoint()
	if err != nil {
		return err
	}
	keyring, err := chain.NewKeyring(trusted, signed)
	if err == nil {
		_, err = keyring.OpenCheckpoint(signed)
	}
	if err != nil {
		return newVerificationError("the ledger does not sign with the given key or a successor of it: %w", err)
	}
	return nil
}

// VerifyExport checks the output of `outseal export` against the key, the
// checkpoints and the stores of c.
func VerifyExport(ctx context.Context, export io.Reader, c VerifyOptions, progress func(Progress) error) (Report, error) {
	r := new(Report)
	externalCheckpoints, err := c.verifyCheckpoints(ctx)
	if err == nil {
		v := chain.NewVerifier(externalCheckpoints...)
		totalRecords := findLargestCheckpoint(externalCheckpoints).Size
		err = v.VerifyExport(progressReader{export, func() error {
			return errors.Join(ctx.Err(), progress(Progress{"records", v.Size(), totalRecords}))
		}})
		r.setRecordCounts(v, externalCheckpoints)
	}
	return r.finishReport(err)
}

// progressReader reports progress on each read of an export.
type progressReader struct {
	export         io.Reader
	reportProgress func() error
}

func (r progressReader) Read(p []byte) (int, error) {
	if err := r.reportProgress(); err != nil {
		return 0, err
	}
	return r.export.Read(p)
}
