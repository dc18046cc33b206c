package upstream

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// PrivateAddressFilter reports whether policy allows a non-public address.
type PrivateAddressFilter func(netip.Addr) bool

// AddressError reports that a host resolved to an address that is not allowed.
type AddressError struct {
	Origin Origin
	Addr   netip.AddrPort
	// IsOwnListener is set for one of Outseal's listeners, and IsMailUpstream for one of its mail upstreams.
	IsOwnListener, IsMailUpstream bool
}

func (e *AddressError) Error() string {
	if e.IsOwnListener {
		return fmt.Sprintf("%s is one of Outseal's own listeners, which cannot be reached through it", e.Origin.Authority())
	}
	if e.IsMailUpstream {
		return e.Origin.Authority() + " leads to a mail server; send mail to Outseal's SMTP port instead"
	}
	return fmt.Sprintf("%s has the address %s, which is not a public one; to allow it, add to the policy file: allow_hosts: [%q]",
		e.Origin.Host, e.Addr.Addr(), e.Origin.Authority())
}

var (
	// reservedPrefixes holds ranges that netip classifies as global but that are not publicly routed (RFC 6890).
	reservedPrefixes = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4"), netip.MustParsePrefix("::/96"),
		netip.MustParsePrefix("64:ff9b:1::/48"), netip.MustParsePrefix("2001::/32"), netip.MustParsePrefix("fec0::/10"),
		// Azure's host agent listens on an address in a public range.
		netip.MustParsePrefix("168.63.129.16/32"),
	}
	nat64Prefix     = netip.MustParsePrefix("64:ff9b::/96")
	sixToFourPrefix = netip.MustParsePrefix("2002::/16")
)

func isPublicIP(ip netip.Addr) bool {
	// These ranges embed an IPv4 address, to which a gateway forwards the packets.
	if raw := ip.As16(); nat64Prefix.Contains(ip) {
		ip = netip.AddrFrom4([4]byte(raw[12:]))
	} else if sixToFourPrefix.Contains(ip) {
		ip = netip.AddrFrom4([4]byte(raw[2:6]))
	}
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !slices.ContainsFunc(reservedPrefixes, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// checkAddress returns an AddressError if ip, which o.Host resolved to, is not allowed.
func (c *Client) checkAddress(o Origin, ip netip.Addr, allowPrivate PrivateAddressFilter) error {
	addr := netip.AddrPortFrom(ip, uint16(o.Port))
	if own, mail := c.isOwnListener(addr), c.isMailServerAddress(addr); own || mail || !isPublicIP(ip) && (allowPrivate == nil || !allowPrivate(ip)) {
		return &AddressError{o, addr, own, mail}
	}
	return nil
}

// isMailServerOrigin also matches the other ports of a pinned host, which all map to the pinned address.
func (c *Client) isMailServerOrigin(o Origin) bool {
	pin := c.config.Pins.FindKey(o)
	return slices.ContainsFunc(c.config.MailUpstreams, func(server Origin) bool {
		return server.Host == o.Host && (server.Port == o.Port || pin != "" && pin == c.config.Pins.FindKey(server))
	})
}

// isMailServerAddress matches only addresses that need no DNS lookup. Policy blocks the standard mail ports on all hosts.
func (c *Client) isMailServerAddress(addr netip.AddrPort) bool {
	ip := addr.Addr()
	return slices.ContainsFunc(c.config.MailUpstreams, func(server Origin) bool {
		if pin := c.config.Pins[c.config.Pins.FindKey(server)]; pin.IsValid() {
			server = Origin{Host: normalizeIP(pin.Addr()).String(), Port: int(pin.Port())}
		}
		return server.Port == int(addr.Port()) && (server.Host == ip.String() || isLoopback(server.Host) && (ip.IsLoopback() || ip.IsUnspecified()))
	})
}

func (c *Client) isOwnListener(addr netip.AddrPort) bool {
	ip := normalizeIP(addr.Addr())
	return slices.ContainsFunc(c.config.OwnListeners, func(own netip.AddrPort) bool {
		listening := normalizeIP(own.Addr())
		return own.Port() == addr.Port() && (ip == listening || ip.IsUnspecified() || listening.IsUnspecified() && isLocalIP(ip))
	})
}

func normalizeIP(ip netip.Addr) netip.Addr { return ip.Unmap().WithZone("") }

// isLocalIP reports whether ip belongs to this machine. It returns true if the interfaces cannot be listed.
func isLocalIP(ip netip.Addr) bool {
	interfaces, err := net.InterfaceAddrs()
	return err != nil || ip.IsLoopback() || slices.ContainsFunc(interfaces, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip.AsSlice())
	})
}
