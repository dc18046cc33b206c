// Package redirect accepts the connections that packet rules redirect in the agent's network namespace, and demultiplexes
// them by original destination port into one net.Listener per protocol.
package redirect

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/outseal/outseal/proxy/listener"
)

// Port is the target of the redirect rules, on both loopback addresses.
const Port = 7072

// Protocol is the application protocol of a port.
type Protocol string

// Application protocols of the redirected ports.
const (
	SMTP  Protocol = "smtp"
	SMTPS Protocol = "smtps"
	// IMAP is with or without TLS, which the IMAP server detects.
	IMAP Protocol = "imap"
	// HTTP, with or without TLS, is prefixed with a CONNECT request.
	HTTP Protocol = "http"
)

// ProtocolsByPort lists the redirected ports. Mail providers offer those above 2000 to clients whose network blocks the
// standard ones.
var ProtocolsByPort = map[uint16]Protocol{
	25: SMTP, 587: SMTP, 2525: SMTP, 2587: SMTP, 465: SMTPS, 2465: SMTPS,
	143: IMAP, 993: IMAP, 80: HTTP, 443: HTTP,
}

type redirectedConn struct {
	*net.TCPConn
	destination netip.AddrPort
}

// LocalAddr returns the address that the client dialed, which a certificate may have to name.
func (c redirectedConn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.destination) }

// RemoteAddr returns a loopback address. The client's socket has the pod's address, but only a process in this network
// namespace can reach the redirect port, so the servers can authenticate it as a loopback peer.
func (c redirectedConn) RemoteAddr() net.Addr {
	own, _ := c.TCPConn.LocalAddr().(*net.TCPAddr)
	remote, _ := c.TCPConn.RemoteAddr().(*net.TCPAddr)
	return &net.TCPAddr{IP: own.IP, Port: remote.Port}
}

// Demultiplexer listens on the redirect port and dispatches connections by protocol.
type Demultiplexer struct {
	// Guard, if set before Run, recovers from a panic in the handling of one connection.
	Guard func(task string, fn func() error) error

	listeners []*net.TCPListener
	queues    map[Protocol]*queueListener
	log       *slog.Logger
	// warningLimiter prevents a retrying agent from flooding the log.
	warningLimiter rate.Sometimes
}

// Listen opens the redirect port.
func Listen(ctx context.Context, log *slog.Logger) (*Demultiplexer, error) {
	if errUnsupported != nil {
		return nil, errUnsupported
	}
	s := &Demultiplexer{queues: map[Protocol]*queueListener{}, log: log, warningLimiter: rate.Sometimes{Interval: time.Minute}}
	for _, host := range []string{"127.0.0.1", "[::1]"} {
		socket, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf("%s:%d", host, Port))
		if tcp, ok := socket.(*net.TCPListener); ok {
			s.listeners = append(s.listeners, tcp)
		} else if len(s.listeners) == 0 { // Not every pod has IPv6.
			return nil, err
		}
	}
	return s, nil
}

// NewListener returns a listener for protocol p. Call it before Run. Connections of a protocol without a listener are
// closed.
func (d *Demultiplexer) NewListener(p Protocol) net.Listener {
	d.queues[p] = &queueListener{addr: d.listeners[0].Addr(), conns: make(chan net.Conn, maxBacklog)}
	return d.queues[p]
}

// Run dispatches connections until ctx is done, and closes the port.
func (d *Demultiplexer) Run(ctx context.Context) {
	config := listener.Config{Name: "redirect", Log: d.log, Guard: d.Guard}
	var running sync.WaitGroup
	for _, socket := range d.listeners {
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		running.Go(func() { _ = listener.Accept(config, socket.AcceptTCP, d.dispatchConn) })
	}
	running.Wait()
}

func (d *Demultiplexer) dispatchConn(conn *net.TCPConn) {
	// A direct connection to Port has no other original destination, and therefore no queue.
	destination, _ := getOriginalDestination(conn)
	protocol, captured := ProtocolsByPort[destination.Port()]
	var client net.Conn = redirectedConn{conn, destination}
	if protocol == HTTP {
		client = &implicitProxyConn{Conn: client, destination: destination}
	}
	if q := d.queues[protocol]; q != nil {
		q.enqueueConn(client)
		return
	}
	if captured {
		d.warningLimiter.Do(func() {
			d.log.Warn("a redirected connection was closed, because the listener for its protocol is disabled", "protocol", protocol, "destination", destination)
		})
	}
	_ = conn.Close()
}
