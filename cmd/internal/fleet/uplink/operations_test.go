package uplink

import (
	"reflect"
	"testing"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/golden"
)

// The hub also stores these requests in the column commands.input.
func TestHubOperationsMatchGolden(t *testing.T) {
	types := map[string]reflect.Type{}
	for name, operation := range listOperations() {
		types[name+"/request"], _, types[name+"/result"] = operation.GetTypes()
	}
	types[admin.Erase.Name+"/result"] = reflect.TypeOf(collectErasureResults).Out(0)
	golden.CheckJSON(t, "testdata/hub.txtar", types)
}
