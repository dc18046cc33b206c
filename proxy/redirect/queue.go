package redirect

import (
	"net"
	"sync"
)

// maxBacklog bounds the pending connections of one listener, like a socket's accept queue.
const maxBacklog = 4096

// queueListener is the net.Listener of one protocol.
type queueListener struct {
	addr  net.Addr
	conns chan net.Conn

	mu       sync.Mutex
	isClosed bool
}

// enqueueConn closes conn if the queue is full, so that one overloaded server does not block the others.
func (q *queueListener) enqueueConn(conn net.Conn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.isClosed || len(q.conns) == cap(q.conns) {
		_ = conn.Close()
		return
	}
	q.conns <- conn
}

func (q *queueListener) Accept() (net.Conn, error) {
	if conn, open := <-q.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (q *queueListener) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.isClosed {
		q.isClosed = true
		close(q.conns)
	}
	for conn := range q.conns {
		_ = conn.Close()
	}
	return nil
}

func (q *queueListener) Addr() net.Addr { return q.addr }
