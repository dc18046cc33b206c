//go:build !linux

package redirect

import (
	"errors"
	"net"
	"net/netip"
)

var errUnsupported = errors.New("transparent capture needs Linux")

func getOriginalDestination(*net.TCPConn) (netip.AddrPort, error) {
	return netip.AddrPort{}, errUnsupported
}
