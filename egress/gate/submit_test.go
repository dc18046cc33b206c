package gate_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/spool"
	"github.com/outseal/outseal/ledger/chain"
)

func TestInvalidInputIsRecordedAndNotQueued(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	for _, size := range []int{10, 1 << 20} {
		truncated := io.MultiReader(strings.NewReader(gatetest.ComposeMessage("a@x", gatetest.InternalAddress, strings.Repeat("x", size))), iotest.ErrReader(io.ErrUnexpectedEOF))
		if _, err := b.SubmitBody(truncated, gatetest.InternalAddress); !errors.Is(err, spool.ErrIncomplete) {
			t.Errorf("a truncated transfer returned %v", err)
		}
	}
	b.SubmitAndExpect("held unreadable", "To: team@corp.example\r\nContent-Transfer-Encoding: rot13\r\n\r\nuryyb\r\n", gatetest.InternalAddress)
	b.SubmitAndExpect("too-complex", strings.Repeat("Content-Type: message/rfc822\r\n\r\n", 60), gatetest.InternalAddress)
	var causes []string
	for _, r := range b.ListRecords(chain.InputRejected) {
		causes = append(causes, r.Cause)
	}
	if !slices.Equal(causes, []string{"incomplete-transfer", "incomplete-transfer"}) || len(b.ListRecords(chain.MessageQueued)) != 0 {
		t.Errorf("the rejections are %v", causes)
	}
}
