package anchor

import (
	"context"

	"github.com/outseal/outseal/ledger"
)

var (
	witnessedTable = ledger.NewTable[string]("witnessed")
	targetsTable   = ledger.NewTable[Targets]("anchors")
)

// LoadWitnessedCheckpoint returns the latest checkpoint that has cosignatures, or an empty slice.
func LoadWitnessedCheckpoint(r *ledger.Reader) []byte {
	signed, _ := witnessedTable.Get(r, nil)
	return []byte(signed)
}

func saveWitnessedCheckpoint(ctx context.Context, l *ledger.Ledger, signed, cosignatures []byte) error {
	if len(cosignatures) == 0 {
		return nil
	}
	return l.Update(ctx, func(tx *ledger.Tx) error {
		witnessedTable.Put(tx, nil, string(signed)+string(cosignatures))
		return nil
	})
}

// Targets lists the stores and witnesses in which a ledger is anchored.
type Targets struct {
	// Stores holds arguments for OpenStore.
	Stores      []string `json:"stores,omitempty"`
	WitnessKeys []string `json:"witness_keys,omitempty"`
}

// Save stores the targets as the default for later verification. Any writer of the ledger can modify them.
func (targets Targets) Save(ctx context.Context, l *ledger.Ledger) error {
	return l.Update(ctx, func(tx *ledger.Tx) error {
		targetsTable.Put(tx, nil, targets)
		return nil
	})
}

// LoadTargets returns the targets that the last server process saved.
func LoadTargets(r *ledger.Reader) Targets {
	targets, _ := targetsTable.Get(r, nil)
	return targets
}
