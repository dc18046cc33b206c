package uplink

import (
	"reflect"
	"testing"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/ledger/golden"
)

func TestStoredValuesMatchGolden(t *testing.T) {
	golden.CheckJSON(t, "testdata/stored.txtar", map[string]reflect.Type{
		"table/hub-policy":     reflect.TypeFor[fleet.PolicyVersion](),
		"table/hub-command":    reflect.TypeFor[commandOutcome](),
		"document/hub-command": reflect.TypeFor[commandDetail](),
	})
}
