package control

import (
	"reflect"
	"testing"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/golden"
)

func TestSocketOperationsMatchGolden(t *testing.T) {
	types := map[string]reflect.Type{"frame": reflect.TypeFor[responseFrame[string]]()}
	for name, operation := range listOperations() {
		types[name+"/request"], types[name+"/item"], types[name+"/result"] = operation.GetTypes()
		if types[name+"/item"] == reflect.TypeFor[admin.None]() {
			delete(types, name+"/item")
		}
	}
	golden.CheckJSON(t, "testdata/socket.txtar", types)
}
