package history_test

import (
	"testing"

	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

func TestHeaderAddressesExcludeEnvelopeRecipients(t *testing.T) {
	f := newLedgerFixture(t)
	m, err := mime.Read([]byte("From: from@example.com\r\nTo: to@example.com\r\nCc: cc@example.com\r\nReply-To: <reply@example.com\r\n\r\nbody\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	f.runTransaction(func(tx *ledger.Tx) {
		history.RecordHeaderAddresses(tx, mime.Mail{Envelope: mime.Envelope{To: []mime.Address{"to@example.com"}}, Message: m})
	})
	f.runTransaction(func(tx *ledger.Tx) {
		for address, expected := range map[mime.Address][2]bool{
			"from@example.com": {true, true}, "cc@example.com": {false, true}, "reply@example.com": {false, true}, "to@example.com": {}, "other@example.com": {},
		} {
			if actual := [2]bool{history.IsAuthor(&tx.Reader, address), history.IsHeaderOnlyAddress(&tx.Reader, address)}; actual != expected {
				t.Errorf("%s: IsAuthor and IsHeaderOnlyAddress are %v, expected %v", address, actual, expected)
			}
		}
	})
}

func TestOnlyOriginalOfCopiedMailCountsAsIncoming(t *testing.T) {
	f := newLedgerFixture(t)
	// An empty source mailbox is an APPEND. expected has the results for INBOX and Archive.
	for messageID, c := range map[string]struct {
		sourceMailboxes []string
		expected        [2]bool
	}{
		"unmodified":           {nil, [2]bool{false, false}},
		"copied":               {[]string{"INBOX"}, [2]bool{false, true}},
		"copied twice":         {[]string{"INBOX", "Archive"}, [2]bool{false, true}},
		"appended then copied": {[]string{"", "INBOX"}, [2]bool{true, true}},
		"copied then appended": {[]string{"INBOX", ""}, [2]bool{true, true}},
	} {
		for _, mailbox := range c.sourceMailboxes {
			f.runTransaction(func(tx *ledger.Tx) { history.RecordAppend(tx, messageID, mailbox) })
		}
		f.runTransaction(func(tx *ledger.Tx) {
			actual := [2]bool{history.WasAppendedByAgent(&tx.Reader, messageID, "INBOX"), history.WasAppendedByAgent(&tx.Reader, messageID, "Archive")}
			if actual != c.expected {
				t.Errorf("%s: WasAppendedByAgent is %v, expected %v", messageID, actual, c.expected)
			}
		})
	}
}
