package smtpd

import (
	"bytes"
	"net"
	"strings"
	"testing"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

const panicTrigger = "trigger-panic"

type panickingConn struct{ net.Conn }

func (c panickingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte(panicTrigger)) {
		panic(string(p[:n]))
	}
	return n, err
}

func TestPanicClosesOnlyItsConnection(t *testing.T) {
	const envelope = "MAIL FROM:<agent@corp.example>\r\nRCPT TO:<team@corp.example>\r\nDATA\r\n"
	var log logBuffer
	d := newFixtureWithOptions(t, ledger.Options{}, newListenerWrapper(func(c net.Conn) net.Conn { return panickingConn{c} }), log.captureLog)
	healthy, inCommand, inBody := d.dialWithEHLO(), d.dialWithEHLO(), d.dialWithEHLO()
	inCommand.sendAndExpect("NOOP " + panicTrigger + "\r\n")
	inCommand.readRemainingCodes()
	inBody.sendAndExpect(envelope, "250", "250", "354")
	inBody.sendAndExpect(panicTrigger+"\r\n", "421")
	inBody.readRemainingCodes()
	healthy.sendAndExpect(envelope, "250", "250", "354")
	healthy.sendAndExpect("From: agent@corp.example\r\n\r\nText.\r\n.\r\n", "250")

	recordCount := 0
	requireNoError(t, d.ledger.ScanRecords(t.Context(), 1, d.ledger.Size(), func(_ uint64, line []byte) error {
		if chain.Type(chain.ExtractField(line, "type")) == chain.InternalError {
			recordCount++
		}
		return nil
	}))
	if recordCount != 2 || strings.Contains(log.String(), panicTrigger) {
		t.Errorf("%d INTERNAL_ERROR records, expected 2; log:\n%s", recordCount, &log)
	}
}
