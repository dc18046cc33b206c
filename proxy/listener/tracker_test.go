package listener

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outseal/outseal/ledger/panics"
)

// newEchoSession echoes each byte, panics on '!', and responds with 'R' if isOverLimit is set.
func newEchoSession(conn net.Conn) *Session {
	return &Session{Serve: func(isOverLimit bool) {
		if isOverLimit {
			_, _ = conn.Write([]byte("R"))
			return
		}
		for buffer := make([]byte, 1); ; {
			if _, err := conn.Read(buffer); err != nil {
				return
			} else if buffer[0] == '!' {
				panic("test")
			}
			_, _ = conn.Write(buffer)
		}
	}}
}

func startTracker(t *testing.T, config Config, newSession func(net.Conn) *Session) (tracker *Tracker, dial func() net.Conn) {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	tracker, result := NewTracker(config), make(chan error, 1)
	go func() { result <- tracker.Serve(l, newSession) }()
	t.Cleanup(func() {
		tracker.Close()
		if err := <-result; err != nil {
			t.Errorf("Serve returned %v after Close", err)
		}
	})
	return tracker, func() net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
		return conn
	}
}

// assertReply sends request and reads one byte. An empty expected means EOF.
func assertReply(t *testing.T, conn net.Conn, request, expected string) {
	t.Helper()
	_, _ = io.WriteString(conn, request)
	if actual, err := io.ReadAll(io.LimitReader(conn, 1)); err != nil || string(actual) != expected {
		t.Fatalf("reply to %q is %q with error %v, expected %q", request, actual, err, expected)
	}
}

func TestPanicClosesOnlyItsConnection(t *testing.T) {
	var panicCount, cleanupCount atomic.Int32
	_, dial := startTracker(t, Config{MaxConnections: 2, Guard: func(_ string, fn func() error) error {
		err := panics.Catch(fn)
		if err != nil {
			panicCount.Add(1)
		}
		return err
	}}, func(conn net.Conn) *Session {
		session := newEchoSession(conn)
		session.Cleanup = func() { cleanupCount.Add(1) }
		return session
	})
	healthy := dial()
	assertReply(t, healthy, "a", "a")
	assertReply(t, dial(), "!", "")
	assertReply(t, healthy, "b", "b")
	assertReply(t, dial(), "c", "c")
	if panicCount.Load() != 1 || cleanupCount.Load() != 1 {
		t.Errorf("%d panics and %d cleanups, expected 1 of each", panicCount.Load(), cleanupCount.Load())
	}
}

func TestLimitRejectsNewConnection(t *testing.T) {
	_, dial := startTracker(t, Config{MaxConnections: 1}, newEchoSession)
	admitted := dial()
	assertReply(t, dial(), "", "R")
	assertReply(t, admitted, "a", "a")
}

func TestLimitEvictsLongestIdleSession(t *testing.T) {
	idleTimes := []time.Duration{1, 2, 0}
	_, dial := startTracker(t, Config{MaxConnections: 2}, func(conn net.Conn) *Session {
		session, idleTime := newEchoSession(conn), idleTimes[0]
		idleTimes = idleTimes[1:]
		session.CheckEvictable = func(time.Time) (time.Duration, bool) { return idleTime, true }
		session.Evict = func() { conn.Close() }
		return session
	})
	retained, evicted := dial(), dial()
	assertReply(t, dial(), "a", "a")
	assertReply(t, evicted, "", "")
	assertReply(t, retained, "b", "b")
}

func TestShutdownDrainsThenAborts(t *testing.T) {
	tracker, dial := startTracker(t, Config{}, func(conn net.Conn) *Session {
		session := newEchoSession(conn)
		session.Drain = func() { _, _ = conn.Write([]byte("D")) }
		return session
	})
	conn, result := dial(), make(chan error, 1)
	assertReply(t, conn, "a", "a")
	ctx, cancel := context.WithCancel(t.Context())
	go func() { result <- tracker.Shutdown(ctx) }()
	assertReply(t, conn, "", "D")
	assertReply(t, conn, "b", "b")
	cancel()
	assertReply(t, conn, "", "")
	if err := <-result; !errors.Is(err, context.Canceled) || tracker.Context().Err() == nil {
		t.Errorf("Shutdown returned %v with context error %v, expected both canceled", err, tracker.Context().Err())
	}
}
