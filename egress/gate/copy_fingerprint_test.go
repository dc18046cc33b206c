package gate_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/item"
)

func TestRegeneratedCopyIsDuplicate(t *testing.T) {
	composeMail := func(minute int, class string, header ...string) string {
		boundary := fmt.Sprint("boundary-", minute)
		body := fmt.Sprintf("--%s\r\nContent-Type: text/html\r\n\r\n<p class=\"%s\">Report</p>\r\n"+
			"--%[1]s\r\nContent-Disposition: attachment; filename=a.txt\r\n\r\nRows.\r\n--%[1]s--", boundary, class)
		return gatetest.ComposeMessage("a@x", gatetest.InternalAddress, body, append(header,
			fmt.Sprintf("Date: Tue, 1 Jan 2030 00:%02d:00 +0000", minute), "Content-Type: multipart/mixed; boundary="+boundary)...)
	}
	b := gatetest.NewFixture(t, "")
	original := b.SubmitAndExpect("queued", composeMail(0, "one"), gatetest.InternalAddress)
	b.SimulateDelivery(original, item.ResultDelivered)
	b.AdvanceClock(605 * time.Second)
	b.Restart()
	if id := b.SubmitAndExpect("duplicate queued", composeMail(10, "one"), gatetest.InternalAddress); id != original {
		t.Errorf("the copy has id %s, expected %s", id, original)
	}
	// Mail with a possibly intentional difference is held, not dropped or sent.
	b.SubmitAndExpect("held repeat", composeMail(11, "two"), gatetest.InternalAddress)
	b.AdvanceClock(time.Hour)
	b.SubmitAndExpect("held repeat", composeMail(12, "two", "Reply-To: ops@corp.example"), gatetest.InternalAddress)
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("a@x", gatetest.InternalAddress, "Other text."), gatetest.InternalAddress)
}
