package redirect

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

var errUnsupported error

// getOriginalDestination reads SO_ORIGINAL_DST from conntrack. Package unix has no wrapper for this option, so it uses two
// other getsockopt wrappers whose results begin with a socket address of the required size.
func getOriginalDestination(conn *net.TCPConn) (destination netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return destination, err
	}
	local, _ := conn.LocalAddr().(*net.TCPAddr)
	controlErr := raw.Control(func(fd uintptr) {
		if local.IP.To4() != nil {
			var v4 *unix.IPv6Mreq
			if v4, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
				destination = netip.AddrPortFrom(netip.AddrFrom4([4]byte(v4.Multiaddr[4:8])), binary.BigEndian.Uint16(v4.Multiaddr[2:]))
			}
			return
		}
		var v6 *unix.IPv6MTUInfo
		// IP6T_SO_ORIGINAL_DST has the same number.
		if v6, err = unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST); err == nil {
			port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, v6.Addr.Port))
			destination = netip.AddrPortFrom(netip.AddrFrom16(v6.Addr.Addr), port)
		}
	})
	return destination, errors.Join(controlErr, err)
}
