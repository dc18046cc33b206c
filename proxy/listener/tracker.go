package listener

import (
	"context"
	"net"
	"sync"
	"time"
)

// Session is a protocol's handling of one connection. Only Serve is required. The other functions, except Cleanup, run
// with the Tracker locked and must not block.
type Session struct {
	// Serve runs on its own goroutine. If isOverLimit is set, it should only send a rejection.
	Serve func(isOverLimit bool)
	// Cleanup runs after Serve returns or panics, when the session no longer counts against MaxConnections.
	Cleanup func()
	// Drain signals the session to end after its current request, at shutdown.
	Drain func()
	// CheckEvictable returns the session's idle time, and whether Evict may end it to admit a new connection.
	CheckEvictable func(now time.Time) (time.Duration, bool)
	Evict          func()
}

// Tracker runs the sessions of one server, limits their number and ends them at shutdown.
type Tracker struct {
	Config
	ctx            context.Context
	cancelSessions context.CancelFunc
	handlers       sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	listeners []net.Listener
	// sessions holds the sessions that count against MaxConnections.
	sessions map[*Session]struct{}
}

// NewTracker returns a Tracker without listeners.
func NewTracker(config Config) *Tracker {
	ctx, abort := context.WithCancel(context.Background())
	return &Tracker{Config: config, ctx: ctx, cancelSessions: abort, sessions: map[*Session]struct{}{}}
}

// Context returns a context that is canceled when the sessions are aborted.
func (t *Tracker) Context() context.Context { return t.ctx }

// Serve runs a session for each connection of l, and closes the connection afterwards. It returns nil after Shutdown.
func (t *Tracker) Serve(l net.Listener, newSession func(net.Conn) *Session) error {
	defer l.Close()
	t.mu.Lock()
	t.listeners = append(t.listeners, l)
	t.mu.Unlock()
	if t.isClosed() {
		return nil
	}
	err := Accept(t.Config, l.Accept, func(conn net.Conn) { t.startSession(conn, newSession(conn)) })
	if t.isClosed() {
		return nil
	}
	return err
}

func (t *Tracker) isClosed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.closed
}

func (t *Tracker) startSession(conn net.Conn, session *Session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		_ = conn.Close()
		return
	}
	isAdmitted := t.MaxConnections == 0 || len(t.sessions) < t.MaxConnections || session.Evict != nil && t.evictIdleSession()
	if isAdmitted {
		t.sessions[session] = struct{}{}
	}
	t.handlers.Go(func() {
		defer conn.Close()
		defer context.AfterFunc(t.ctx, func() { _ = conn.Close() })()
		t.runWithRecovery(func() { session.Serve(!isAdmitted) })
		t.mu.Lock()
		delete(t.sessions, session)
		t.mu.Unlock()
		if session.Cleanup != nil {
			t.runWithRecovery(session.Cleanup)
		}
	})
}

// evictIdleSession ends the session that has been idle longest, so that idle connections cannot lock out an active client.
func (t *Tracker) evictIdleSession() bool {
	var candidate *Session
	var maxIdleTime time.Duration
	now := time.Now()
	for session := range t.sessions {
		if idleTime, ok := session.CheckEvictable(now); ok && (candidate == nil || idleTime > maxIdleTime) {
			candidate, maxIdleTime = session, idleTime
		}
	}
	if candidate == nil {
		return false
	}
	delete(t.sessions, candidate)
	candidate.Evict()
	return true
}

// Shutdown closes the listeners, drains the sessions and waits for them to end. If ctx is done first, it cancels Context,
// closes their connections and returns ctx.Err() once they have ended.
func (t *Tracker) Shutdown(ctx context.Context) error {
	t.mu.Lock()
	t.closed = true
	for _, l := range t.listeners {
		_ = l.Close()
	}
	for session := range t.sessions {
		if session.Drain != nil {
			session.Drain()
		}
	}
	t.mu.Unlock()

	defer t.cancelSessions()
	stop := context.AfterFunc(ctx, t.cancelSessions)
	t.handlers.Wait()
	if !stop() {
		return ctx.Err()
	}
	return nil
}

// Close is Shutdown that aborts the sessions immediately.
func (t *Tracker) Close() {
	t.cancelSessions()
	_ = t.Shutdown(t.ctx) // The only error is the cancellation.
}
