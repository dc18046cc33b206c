package smtpd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/emersion/go-smtp"
)

func TestCanonicalMessageIsStoredUnchanged(t *testing.T) {
	d := newFixture(t)
	plaintext, err := smtp.Dial(d.address)
	requireNoError(t, err)
	upgraded, err := smtp.DialStartTLS(d.address, d.clientTLS)
	requireNoError(t, err)
	implicit, err := smtp.DialTLS(d.tlsAddress, d.clientTLS)
	requireNoError(t, err)
	clients, chunked := []*smtp.Client{plaintext, upgraded, implicit}, d.dialWithEHLO()

	pieces := []string{"\r\n", "\r\n", ".", ".", "\r\n.\r\n", "QUIT", "\x00", "\xff", " ", strings.Repeat("x", 4093)}
	random := rand.New(rand.NewPCG(1, 2))
	var sent []string
	for i := range 200 {
		payload := fmt.Sprint(sampleHeader, i)
		for range random.IntN(60) {
			payload += pieces[random.IntN(len(pieces))]
		}
		payload += "\r\n"
		sent = append(sent, payload)
		if i%4 < len(clients) {
			requireNoError(t, clients[i%4].SendMail("agent@corp.example", []string{"ann@corp.example"}, strings.NewReader(payload)))
		} else {
			cut := random.IntN(len(payload))
			chunked.sendAndExpect(envelopeCommands+formatBDAT(payload[:cut], "")+formatBDAT(payload[cut:], " LAST"), "250", "250", "250", "250")
		}
	}
	d.assertRecorded("", sent...)
	for _, it := range d.listItems() {
		if it.PayloadSHA256 != it.ReceivedSHA256 {
			t.Errorf("%s was changed", it.ID)
		}
	}
	for _, c := range clients {
		requireNoError(t, c.Quit())
	}
}

func TestTimedOutBodyIsNotParsedAsCommands(t *testing.T) {
	for _, begin := range []string{"DATA\r\n", "BDAT 9999 LAST\r\n"} {
		d := newFixture(t, func(s *Server) { s.idleTimeout = 500 * time.Millisecond })
		c := d.dialWithEHLO()
		c.sendAndExpect(envelopeCommands+begin+sampleHeader, "250", "250")
		if begin == "DATA\r\n" {
			c.sendAndExpect("", "354")
		}
		c.sendAndExpect("", "421 4.4.2")
		_, _ = io.WriteString(c.conn, "RSET\r\n"+transactionCommands)
		if actual := c.readRemainingCodes(); actual != "" {
			t.Errorf("the rest was answered with %q", actual)
		}
		d.assertRecorded("incomplete-transfer")
	}
}

func TestProgressExtendsTheDeadline(t *testing.T) {
	t.Parallel()
	c := newFixture(t, func(s *Server) { s.idleTimeout = time.Second }).dialWithEHLO()
	c.sendAndExpect(envelopeCommands+"DATA\r\n"+sampleHeader, "250", "250", "354")
	for range 15 {
		time.Sleep(100 * time.Millisecond)
		c.sendAndExpect("slow\r\n")
	}
	c.sendAndExpect(".\r\n", "250")
}

func TestIdleConnectionsAreEvicted(t *testing.T) {
	d := newFixture(t, func(s *Server) { s.connections.MaxConnections, s.stallTimeout = 100, time.Hour })
	busy := d.dialWithEHLO()
	busy.sendAndExpect(envelopeCommands, "250", "250")
	oldest := d.dialWithEHLO()
	for range 1000 {
		d.dialClient().sendAndExpect("", "220")
	}
	d.dialWithEHLO().sendAndExpect(transactionCommands, "250", "250", "354", "250")
	busy.sendAndExpect(formatBDAT(sampleHeader, " LAST"), "250")
	if actual := oldest.readRemainingCodes(); actual != "421" {
		t.Errorf("the idlest client got %q", actual)
	}
}

func TestTooManyConnections(t *testing.T) {
	for stall, expected := range map[time.Duration]string{time.Hour: "421 4.4.5", 0: "220"} {
		d := newFixture(t, func(s *Server) { s.connections.MaxConnections, s.stallTimeout = 1, stall })
		first := d.dialWithEHLO()
		first.sendAndExpect(envelopeCommands, "250", "250")
		time.Sleep(100 * time.Millisecond) // until the server blocks on a read
		d.dialClient().sendAndExpect("", expected)
		if stall == 0 {
			first.sendAndExpect("", "421 4.4.5")
		}
		d.assertRecorded("too-many-connections")
	}
}

func TestShutdownLetsTransfersFinish(t *testing.T) {
	d := newFixture(t)
	idle, sending := d.dialWithEHLO(), d.dialWithEHLO()
	sending.sendAndExpect(envelopeCommands+"DATA\r\n"+sampleHeader, "250", "250", "354")
	stopped := make(chan error)
	go func() { stopped <- d.Shutdown(t.Context()) }()
	if actual := idle.readRemainingCodes(); actual != "421" {
		t.Errorf("the idle client got %q", actual)
	}
	sending.sendAndExpect("hi\r\n.\r\n" + transactionCommands)
	if actual := sending.readRemainingCodes(); actual != "250 421" {
		t.Errorf("the sending client got %q", actual)
	}
	requireNoError(t, <-stopped)
	d.assertRecorded("", sampleHeader+"hi\r\n")
}

func TestShutdownTimeoutAbortsTransfers(t *testing.T) {
	d := newFixture(t)
	c := d.dialWithEHLO()
	c.sendAndExpect(envelopeCommands+"DATA\r\n"+sampleHeader, "250", "250", "354")
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := d.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	_, _ = io.WriteString(c.conn, ".\r\n")
	if actual := c.readRemainingCodes(); actual != "" {
		t.Errorf("the client got %q", actual)
	}
	d.assertRecorded("incomplete-transfer")
}

// BenchmarkEnvelope measures the envelope commands without the gate, including the client.
func BenchmarkEnvelope(b *testing.B) {
	d := newFixture(b)
	b.Run("reused connection", func(b *testing.B) {
		c := d.dialWithEHLO()
		for b.Loop() {
			c.sendAndExpect(envelopeCommands+"RSET\r\n", "250", "250", "250")
		}
	})
	b.Run("new connection", func(b *testing.B) {
		for b.Loop() {
			c := d.dialWithEHLO()
			c.sendAndExpect(envelopeCommands+"QUIT\r\n", "250", "250", "221")
			requireNoError(b, c.conn.Close())
		}
	})
}
