package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/ledger/chain"
)

// VerificationReport is the result of checking the hub's copy of every ledger.
type VerificationReport struct {
	OK              bool   `json:"ok"`
	LedgerCount     int    `json:"ledgers"`
	RecordCount     uint64 `json:"records"`
	CheckpointCount uint64 `json:"checkpoints"`
	// Errors fail the verification. Warnings name sidecars that need attention.
	Errors   []string `json:"problems,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Verify rechecks every stored record and signature, and that the database still contains everything in signedLists.
func (f *Fleet) Verify(ctx context.Context, hubKey string, signedLists ...[]byte) (VerificationReport, error) {
	a := &fleetVerifier{ctx: ctx, hubKey: hubKey, expectedLedgers: map[int64][]Ledger{}, joinKeyDigests: map[string]chain.Digest{}}
	for _, signed := range signedLists {
		ledgers, err := verifyLedgerList(signed, hubKey)
		if err != nil {
			return VerificationReport{Errors: []string{err.Error()}}, nil
		}
		for _, l := range ledgers {
			a.expectedLedgers[l.ID] = append(a.expectedLedgers[l.ID], l)
		}
	}
	err := pgx.BeginTxFunc(ctx, f.store.DB, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, a.verifyLedgers)
	a.OK = len(a.Errors) == 0
	return a.VerificationReport, err
}

type fleetVerifier struct {
	VerificationReport
	ctx    context.Context
	hubKey string
	// expectedLedgers has the entries of the signed lists, and joinKeyDigests the key digests in the hub's own records. A
	// ledger is removed from both once it is found.
	expectedLedgers map[int64][]Ledger
	joinKeyDigests  map[string]chain.Digest
}

// verificationError reports invalid data, as opposed to a failed query.
type verificationError struct{ error }

func (v *fleetVerifier) verifyLedgers(t pgx.Tx) error {
	ledgers, err := queryLedgers(v.ctx, t, `true`)
	if err != nil {
		return err
	}
	for _, l := range ledgers {
		if err := v.verifyLedger(t, l); errors.As(err, new(verificationError)) {
			v.Errors = append(v.Errors, fmt.Sprintf("%s: %v", l.Label, err))
		} else if err != nil {
			return err
		}
		delete(v.expectedLedgers, l.ID)
		delete(v.joinKeyDigests, l.Label)
		v.LedgerCount++
		switch {
		case l.State == LedgerRetired:
		case l.ErrorText != "":
			v.Errors = append(v.Errors, l.Label+": "+l.ErrorText)
		case l.State == LedgerStale:
			v.Warnings = append(v.Warnings, fmt.Sprintf("%s is stale, and may have records that the hub never got", l.Label))
		case l.ReplicationLag > 0:
			v.Warnings = append(v.Warnings, fmt.Sprintf("%s has %d more records than it has shipped", l.Label, l.ReplicationLag))
		case l.DivergenceKind != "":
			v.Warnings = append(v.Warnings, fmt.Sprintf("%s began as a %s of a ledger that is now retired", l.Label, l.DivergenceKind))
		}
	}
	var missing []string
	for _, versions := range v.expectedLedgers {
		missing = append(missing, versions[0].Label+": the whole ledger is missing")
	}
	for label := range v.joinKeyDigests {
		missing = append(missing, label+": the whole ledger is missing")
	}
	slices.Sort(missing)
	v.Errors = append(v.Errors, slices.Compact(missing)...)
	return nil
}

func (v *fleetVerifier) verifyLedger(t pgx.Tx, l Ledger) error {
	if l.ID == 0 && l.Key != v.hubKey || l.ID != 0 && v.joinKeyDigests[l.Label] != chain.Sum([]byte(l.Key)) {
		return verificationError{errors.New("its key is not the one on record")}
	}
	checkpoints, err := v.verifyCheckpoints(t, l)
	if err != nil {
		return err
	}
	// The next batch is verified against the head checkpoint, so verify that checkpoint too.
	checkpoints = append(checkpoints, l.Checkpoint)
	for _, earlier := range v.expectedLedgers[l.ID] {
		checkpoints = append(checkpoints, earlier.Checkpoint)
	}
	verifier := chain.NewVerifier(checkpoints...)
	var line []byte
	rows, _ := t.Query(v.ctx, `SELECT line FROM records WHERE ledger = $1 ORDER BY seq`, l.ID) // The error is reported through rows.
	if _, err := pgx.ForEachRow(rows, []any{&line}, func() error {
		if l.ID == 0 && bytes.Equal(chain.ExtractField(line, "type"), []byte(store.LedgerJoined)) {
			r, _ := chain.ParseRecord(line) // The verifier reports a corrupt record.
			v.joinKeyDigests[r.Host] = r.DetailSHA256
		}
		return wrapVerificationError(verifier.AddRecord(line))
	}); err != nil {
		return err
	}
	v.RecordCount += verifier.Size()
	if verifier.Size() > l.Size {
		return verificationError{fmt.Errorf("record %d was not inserted by the hub", l.Size+1)}
	}
	return wrapVerificationError(verifier.Finish())
}

func wrapVerificationError(err error) error {
	if err == nil {
		return nil
	}
	return verificationError{err}
}

func (v *fleetVerifier) verifyCheckpoints(t pgx.Tx, l Ledger) (checkpoints []chain.Checkpoint, err error) {
	var signed []byte
	rows, _ := t.Query(v.ctx, `SELECT signed FROM checkpoints WHERE ledger = $1`, l.ID) // The error is reported through rows.
	_, err = pgx.ForEachRow(rows, []any{&signed}, func() error {
		c, err := chain.OpenCheckpoint(signed, l.Key)
		// The checkpoints of a disputed fork have no cosignature.
		if err == nil && l.ID != 0 && l.DivergenceKind == "" {
			_, err = chain.OpenCosignature(signed, v.hubKey)
		}
		checkpoints, v.CheckpointCount = append(checkpoints, c), v.CheckpointCount+1
		return wrapVerificationError(err)
	})
	var signedSize uint64
	for _, c := range checkpoints {
		signedSize = max(signedSize, c.Size)
	}
	if err == nil && signedSize < l.Size {
		v.Warnings = append(v.Warnings, fmt.Sprintf("%s: no stored checkpoint covers the records after %d; its sidecar was still catching up", l.Label, signedSize))
	}
	return checkpoints, err
}
