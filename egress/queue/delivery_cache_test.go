package queue_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"uuid"

	"github.com/outseal/outseal/egress/gatetest"
)

func TestDeliveryCacheDoesNotRetainHeaders(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	var ids []uuid.UUID
	for i := range 20 {
		id := fmt.Sprintf("Message-ID: <%d@x>%s", i, strings.Repeat("\r\n ("+strings.Repeat("x", 900)+")", 1000))
		ids = append(ids, b.SubmitAndExpect("queued", gatetest.ComposeMessage("", gatetest.InternalAddress, fmt.Sprint("Note ", i), id), gatetest.InternalAddress))
	}
	measureHeap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // sync.Pool entries are freed after two GC cycles.
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	heapBefore := measureHeap()
	for _, id := range ids {
		_, err := b.Queue.BeginDelivery(id) // This evicts the cached delivery.
		gatetest.RequireNoError(t, err)
	}
	if retainedBytes := heapBefore - measureHeap(); retainedBytes > 10<<20 {
		t.Errorf("20 queued mails keep %d MB", retainedBytes>>20)
	}
}
