package queue

import (
	"encoding/json"
	"testing"

	"github.com/outseal/outseal/egress/item"
)

func TestDecodeRevision(t *testing.T) {
	encoded, err := json.Marshal(item.Item{Revision: 1234, Agent: "support"})
	if err != nil {
		t.Fatal(err)
	}
	for stored, expected := range map[string]int{
		string(encoded): 1234, `{"retry":{"a":0,"revision":7,"b":0}, "revision": 2}`: 2,
		``: 0, `{}`: 0, `{"state":"revision"}`: 0, `{"revision":"3"}`: 0, `{"id":`: 0,
	} {
		if revision, ok := decodeRevision([]byte(stored)); revision != expected || ok != (expected != 0) {
			t.Errorf("decodeRevision(%q) = %d, %v; expected %d", stored, revision, ok, expected)
		}
	}
	if allocationCount := testing.AllocsPerRun(1000, func() { decodeRevision(encoded) }); allocationCount > 1 {
		t.Errorf("decodeRevision made %v allocations", allocationCount)
	}
}
