package listener

import (
	"errors"
	"log/slog"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
)

func TestAcceptRetriesAfterError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results, acceptedCount := []error{nil, syscall.EMFILE, nil, net.ErrClosed}, 0
		accept := func() (_ net.Conn, err error) {
			err, results = results[0], results[1:]
			return nil, err
		}
		err := Accept(Config{Log: slog.New(slog.DiscardHandler)}, accept, func(net.Conn) { acceptedCount++ })
		if !errors.Is(err, net.ErrClosed) || acceptedCount != 2 {
			t.Errorf("accepted %d connections and returned %v, expected 2 and net.ErrClosed", acceptedCount, err)
		}
	})
}
