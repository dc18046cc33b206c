package uplink

import (
	"testing"
)

func TestFlushRequiresCosignatureOfTokenHub(t *testing.T) {
	h := startMockHub(t)
	u := openUplink(t, h, t.TempDir())
	requireNoError(t, u.Flush(t.Context()))
	if u.replicatedCount == 0 || u.replicatedCount != u.ledger.Size() {
		t.Errorf("replicated %d of %d records", u.replicatedCount, u.ledger.Size())
	}
	h.Token = startMockHub(t).Token
	u = openUplink(t, h, t.TempDir())
	if err := u.Flush(t.Context()); err == nil || u.replicatedCount != 0 {
		t.Errorf("wrong hub key: replicated %d records, error = %v", u.replicatedCount, err)
	}
}
