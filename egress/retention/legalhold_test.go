package retention

import (
	"errors"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/policy/detect"
)

func TestLegalHoldSetDetectsNewHoldAfterClockRollback(t *testing.T) {
	l, err := ledger.Open(t.TempDir(), ledger.Options{CreateIfMissing: true, FS: vfs.NewMem()})
	if err != nil {
		t.Fatal(err)
	}
	known, err := (&Service{ledger: l, credentials: new(detect.CredentialRegistry)}).PlaceLegalHold(t.Context(), ContentScope{Address: "sam@stranger.example"}, egress.Reviewer{Name: "ann"}, "")
	if err := errors.Join(err, l.Update(t.Context(), func(tx *ledger.Tx) error {
		k := loadLegalHoldSet(&tx.Reader)
		if err := k.checkUnchanged(&tx.Reader); err != nil {
			t.Errorf("with no new hold: %v", err)
		}
		later := LegalHold{ID: chain.ComputeMinID(chain.GetIDTime(known.ID).Add(-time.Hour))}
		legalHoldTable.Put(tx, later.ID[:], later)
		if err := k.checkUnchanged(&tx.Reader); !errors.Is(err, errLegalHoldAdded) {
			t.Errorf("with a new hold whose id sorts first: %v", err)
		}
		return nil
	}), l.Close()); err != nil {
		t.Fatal(err)
	}
}
