package smtpd

import (
	"fmt"
	"strings"

	"github.com/outseal/outseal/ledger/panics"
)

// recoveringConn recovers from panics in the calls that go-smtp makes on its own goroutine outside a command handler, where
// go-smtp does not recover.
type recoveringConn struct{ *commandFilter }

func (c recoveringConn) Read(p []byte) (int, error) {
	return c.runWithRecovery(c.commandFilter.Read, p)
}
func (c recoveringConn) Write(p []byte) (int, error) {
	return c.runWithRecovery(c.commandFilter.Write, p)
}

func (c recoveringConn) runWithRecovery(transfer func([]byte) (int, error), p []byte) (n int, err error) {
	err = c.server.cfg.Events.RunGuarded("smtp", func() (err error) {
		n, err = transfer(p)
		return err
	})
	return n, err
}

// smtpErrorLogger receives go-smtp's errors. go-smtp answers a panic in a command
// handler with 421, and passes the panic's value, which must not be logged, to Printf.
type smtpErrorLogger struct{ *Server }

func (l smtpErrorLogger) Printf(format string, args ...any) {
	if strings.HasPrefix(format, "panic") && len(args) > 1 {
		l.cfg.Events.RecordPanic("smtp", panics.NewError(args[1]))
		return
	}
	l.cfg.Log.Error(fmt.Sprintf(format, args...))
}

func (l smtpErrorLogger) Println(args ...any) { l.cfg.Log.Error(fmt.Sprint(args...)) }
