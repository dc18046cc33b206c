//go:build integration

package store_test

import (
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/ledger/chain"
)

func TestInclusionProofsVerifyAcrossStoredSubtrees(t *testing.T) {
	db := hubtest.OpenStore(t, hubtest.StartDatabase(t))
	var heads []chain.Checkpoint
	for _, recordCount := range []int{63, 2, 135} {
		hubtest.RequireNoError(t, db.RunTransaction(t.Context(), func(tx *store.Tx) error {
			for range recordCount {
				tx.AddRecord(chain.Record{Type: store.Enrolled}, "")
			}
			return nil
		}))
		signed, _, err := db.LoadLastCheckpoint(t.Context(), 0)
		hubtest.RequireNoError(t, err)
		head, err := chain.OpenCheckpoint(signed, db.PublicKey)
		hubtest.RequireNoError(t, err)
		heads = append(heads, head)
	}
	head, seqs := heads[2], []uint64{1, 64, 65, 128, 200}
	inclusions, err := db.BuildInclusionProofs(t.Context(), 0, head.Size, seqs)
	hubtest.RequireNoError(t, err)
	for i, seq := range seqs {
		var path tlog.RecordProof
		for _, hash := range inclusions[i].Path {
			path = append(path, tlog.Hash(hash))
		}
		hubtest.RequireNoError(t, tlog.CheckRecord(path, 200, tlog.Hash(head.Root), int64(seq)-1, tlog.Hash(chain.HashRecord([]byte(inclusions[i].Line)))))
	}
	forked := heads[1]
	forked.Root[0]++
	for checkpoint, expected := range map[chain.Checkpoint]bool{heads[0]: true, heads[1]: true, head: true, forked: false} {
		if actual, err := db.HasCheckpointPrefix(t.Context(), 0, head.Size, checkpoint); err != nil || actual != expected {
			t.Errorf("HasCheckpointPrefix(size %d) = %v, %v, expected %v", checkpoint.Size, actual, err, expected)
		}
	}
}
