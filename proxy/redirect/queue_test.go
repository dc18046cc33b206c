package redirect

import (
	"errors"
	"net"
	"testing"
)

type closeTrackingConn struct {
	net.Conn
	isClosed bool
}

func (c *closeTrackingConn) Close() error {
	c.isClosed = true
	return nil
}

func TestFullOrClosedQueueClosesConnections(t *testing.T) {
	q := &queueListener{conns: make(chan net.Conn, 2)}
	var served, waiting, tooMany, late closeTrackingConn
	for _, conn := range []*closeTrackingConn{&served, &waiting, &tooMany} {
		q.enqueueConn(conn)
	}
	if conn, err := q.Accept(); conn != &served || err != nil || waiting.isClosed || !tooMany.isClosed {
		t.Fatalf("got %v, %v; waiting %v, too many %v", conn, err, waiting, tooMany)
	}
	if err := errors.Join(q.Close(), q.Close()); err != nil {
		t.Fatal(err)
	}
	q.enqueueConn(&late)
	if _, err := q.Accept(); !errors.Is(err, net.ErrClosed) || served.isClosed || !waiting.isClosed || !late.isClosed {
		t.Errorf("got %v; served %v, waiting %v, late %v", err, served, waiting, late)
	}
}
