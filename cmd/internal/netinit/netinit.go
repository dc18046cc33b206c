// Package netinit installs the packet rules that force all egress traffic of a network namespace through Outseal.
package netinit

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

// UID is the user that Outseal runs as in its image.
const UID = 10707

// Rules specifies the traffic that may bypass Outseal.
type Rules struct {
	// UID is Outseal's own user.
	UID uint32
	// Resolvers may be reached on port 53.
	Resolvers           []Network
	AllowedDestinations []Destination
}

// Network is an IP address or a CIDR range.
type Network struct{ netip.Prefix }

// UnmarshalText reads ADDR or ADDR/BITS.
func (n *Network) UnmarshalText(text []byte) (err error) {
	s := strings.TrimSpace(string(text))
	if addr, err := netip.ParseAddr(s); err == nil {
		addr = addr.Unmap().WithZone("")
		n.Prefix = netip.PrefixFrom(addr, addr.BitLen())
		return nil
	}
	if n.Prefix, err = netip.ParsePrefix(s); err != nil {
		return fmt.Errorf("%q is not an address or a range such as 10.0.0.0/24; packet rules do not support host names", s)
	}
	n.Prefix = n.Masked()
	return nil
}

// Destination is a TCP port on a network.
type Destination struct {
	Network Network
	Port    uint16
}

// UnmarshalText reads ADDR:PORT or ADDR/BITS:PORT, with IPv6 in brackets.
func (d *Destination) UnmarshalText(text []byte) error {
	host, port, _ := net.SplitHostPort(strings.TrimSpace(string(text)))
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return fmt.Errorf("%q is not a destination such as 10.0.0.5:5432, 10.0.0.0/24:6379 or [fd00::5]:5432", text)
	}
	d.Port = uint16(number)
	return d.Network.UnmarshalText([]byte(host))
}

// MarshalText encodes d in the format that UnmarshalText parses.
func (d Destination) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d Destination) String() string {
	return net.JoinHostPort(d.Network.String(), strconv.Itoa(int(d.Port)))
}

// ParseResolvers returns the name servers that resolvConf lists.
func ParseResolvers(resolvConf string) (resolvers []Network) {
	for line := range strings.Lines(resolvConf) {
		var resolver Network
		if f := strings.Fields(line); len(f) > 1 && f[0] == "nameserver" && resolver.UnmarshalText([]byte(f[1])) == nil {
			resolvers = append(resolvers, resolver)
		}
	}
	return resolvers
}

// hostInterfacePattern matches the names that container engines and network plugins give to host-side interfaces.
var hostInterfacePattern = regexp.MustCompile(`^(docker|podman|cni|cbr|virbr|br-|veth|cali|lxc|flannel|cilium_|kube-)`)

// DetectHostNamespace returns the reason that this network namespace appears to be a host's, or "". proc is the /proc file
// system.
func DetectHostNamespace(proc fs.FS, interfaces []net.Interface) string {
	// The kernel exposes this setting only in the initial network namespace.
	if _, err := fs.Stat(proc, "sys/net/core/netdev_max_backlog"); err == nil {
		return "it is the initial network namespace"
	}
	for _, i := range interfaces {
		if hostInterfacePattern.MatchString(i.Name) {
			return "it has the interface " + i.Name
		}
	}
	return ""
}

// Reading the rules requires a capability that neither Outseal nor the agent has. The rules therefore drop datagrams to two
// marker addresses on loopback, which any process can detect without sending a packet off the host.
var (
	installedMarker = netip.MustParseAddrPort("127.7.0.72:9")
	exemptMarker    = netip.MustParseAddrPort("127.7.0.73:9")
)

// DetectRules reports whether this network namespace has the rules, and whether the calling user is exempt from them.
func DetectRules() (installed, exempt bool) {
	return isDropped(installedMarker), isDropped(exemptMarker)
}

func isDropped(marker netip.AddrPort) bool {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(marker))
	if err != nil {
		return false
	}
	defer conn.Close()
	_, err = conn.Write(nil)
	return errors.Is(err, syscall.EPERM)
}
