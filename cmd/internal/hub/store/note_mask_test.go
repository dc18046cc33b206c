package store

import (
	"testing"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/policy/detect"
)

func TestAddRecordMasksConfiguredCredential(t *testing.T) {
	const credential = "vK8q2LmZx7Tp4RwY"
	tx := &Tx{Store: &Store{Detector: detect.NewDetector([]string{credential})}}
	tx.AddRecord(chain.Record{}, "Rotating "+credential)
	if actual := string(tx.details[0]); actual != "Rotating [masked configured-credential]" {
		t.Errorf("the note is %q", actual)
	}
}
