package ingest

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/fleetsim"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/ledger/chain"
)

func TestAddVerifiedBatchRejectsForgeries(t *testing.T) {
	mockHub, err := fleetsim.StartHub()
	if err != nil {
		t.Fatal(err)
	}
	defer mockHub.Close()
	joinSidecar := func() fleetsim.Sidecar {
		sidecar, err := fleetsim.Join(t.Context(), mockHub.URL, mockHub.Token, mockHub.Client().Transport)
		if err != nil {
			t.Fatal(err)
		}
		return *sidecar
	}
	// Each call starts from an empty ledger, so two batches of one sidecar are forks.
	buildBatch := func(sidecar fleetsim.Sidecar) *fleet.Batch {
		b, err := sidecar.BuildBatch(sidecar.GenerateMailRecords(2))
		if err != nil {
			t.Fatal(err)
		}
		return b
	}
	sidecar := joinSidecar()
	origin, _, _ := strings.Cut(sidecar.PublicKey, "+")
	editRecord := func(index int) func(*fleet.Batch) {
		return func(b *fleet.Batch) {
			b.Lines[index] = bytes.Replace(b.Lines[index], []byte("smtp"), []byte("http"), 1)
		}
	}
	for name, corrupt := range map[string]func(*fleet.Batch){
		"valid":                     func(*fleet.Batch) {},
		"edited first record":       editRecord(0),
		"edited last record":        editRecord(5),
		"missing record":            func(b *fleet.Batch) { b.Lines = slices.Delete(b.Lines, 2, 3) },
		"reordered records":         func(b *fleet.Batch) { b.Lines[1], b.Lines[2] = b.Lines[2], b.Lines[1] },
		"truncated without a proof": func(b *fleet.Batch) { b.Lines = b.Lines[:3] },
		"checkpoint of a fork":      func(b *fleet.Batch) { b.Checkpoint = buildBatch(sidecar).Checkpoint },
		"signed by another key":     func(b *fleet.Batch) { *b = *buildBatch(joinSidecar()) },
		"oversized checkpoint":      func(b *fleet.Batch) { b.Checkpoint += strings.Repeat("\n", maxCheckpointBytes) },
	} {
		b := buildBatch(sidecar)
		corrupt(b)
		pending := store.LedgerHead{Origin: origin, PublicKey: sidecar.PublicKey}.BeginAppend()
		if _, err := addVerifiedBatch(pending, b, make([]chain.Record, len(b.Lines))); (err == nil) != (name == "valid") {
			t.Errorf("%s: error = %v", name, err)
		}
	}
}
