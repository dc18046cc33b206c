// Package listener accepts, tracks, limits and shuts down the connections of the servers.
package listener

import (
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/outseal/outseal/ledger/backoff"
)

// acceptBackoff prevents a busy loop on a persistent error.
var acceptBackoff = backoff.Policy{Min: 5 * time.Millisecond, Max: 200 * time.Millisecond}

// Config describes one server.
type Config struct {
	// Name identifies the server in the log and to Guard.
	Name string
	Log  *slog.Logger
	// Guard calls fn, and records a panic in it and returns it as an error. Nil disables recovery.
	Guard func(task string, fn func() error) error
	// MaxConnections limits the sessions of a Tracker. Zero means no limit.
	MaxConnections int
}

func (c Config) runWithRecovery(fn func()) (panicked bool) {
	if c.Guard == nil {
		fn()
		return false
	}
	return c.Guard(c.Name, func() error {
		fn()
		return nil
	}) != nil
}

// Accept passes each connection to handle, and closes it if handle panics. It returns the error of a closed listener. Other
// errors, such as running out of file descriptors, are transient and only logged.
func Accept[C net.Conn](config Config, accept func() (C, error), handle func(C)) error {
	for retryIndex := 0; ; {
		switch conn, err := accept(); {
		case err == nil:
			retryIndex = 0
			if config.runWithRecovery(func() { handle(conn) }) {
				_ = conn.Close()
			}
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			config.Log.Warn("a connection could not be accepted", "door", config.Name, "error", err)
			time.Sleep(acceptBackoff.ComputeJitteredDelay(retryIndex))
			retryIndex++
		}
	}
}

// IsLoopbackPeer reports whether the peer has a loopback address.
func IsLoopbackPeer(conn net.Conn) bool {
	peer, _ := conn.RemoteAddr().(*net.TCPAddr)
	return peer != nil && peer.IP.IsLoopback()
}
