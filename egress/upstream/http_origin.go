package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Origin is the scheme, host and port of a request.
type Origin struct {
	UsesTLS bool
	// Host is a lower-case name without a final dot, or an IP address without brackets.
	Host string
	Port int
}

// ParseOrigin parses authority, a host with an optional port. The result is canonical, so that an alternative encoding of
// the host cannot bypass a check.
func ParseOrigin(useTLS bool, authority string) (Origin, error) {
	// The other errors quote their input.
	if strings.Contains(authority, "@") {
		return Origin{}, errors.New("the URL authority contains credentials; send them in an Authorization header")
	}
	o := Origin{UsesTLS: useTLS, Host: authority}
	o.Port = o.defaultPort()
	if index := strings.LastIndexByte(authority, ':'); index > strings.LastIndexByte(authority, ']') {
		port, err := strconv.ParseUint(authority[index+1:], 10, 16)
		if err != nil || port == 0 {
			return Origin{}, fmt.Errorf("%.80q needs a port from 1 to 65535", authority)
		}
		o.Host, o.Port = authority[:index], int(port)
	}
	if inner, bracketed := strings.CutPrefix(o.Host, "["); bracketed {
		if ip, err := netip.ParseAddr(strings.TrimSuffix(inner, "]")); err == nil && ip.Zone() == "" && strings.HasSuffix(inner, "]") {
			o.Host = ip.Unmap().String()
			return o, nil
		}
	} else if name := strings.TrimSuffix(o.Host, "."); isValidHostName(name) {
		o.Host = strings.ToLower(name)
		return o, nil
	}
	return Origin{}, fmt.Errorf("%.80q is not an ASCII host name or an IP address", authority)
}

func isValidHostName(name string) bool {
	isInvalidChar := func(c rune) bool {
		return c != '-' && c != '_' && (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z')
	}
	var label string
	for label = range strings.SplitSeq(name, ".") {
		if label == "" || strings.ContainsFunc(label, isInvalidChar) {
			return false
		}
	}
	// Resolvers interpret a name that ends in a number, such as 127.1, as an IP address.
	if label[0] <= '9' && strings.Trim(strings.ToLower(label), "0123456789abcdefx") == "" {
		if _, err := strconv.ParseUint(label, 0, 64); err == nil || strings.Trim(label, "0123456789") == "" {
			_, err := netip.ParseAddr(name)
			return err == nil
		}
	}
	return len(name) <= 253
}

// ParseURL splits an absolute URL into its origin, its authority as written,
// and its path and query as written.
func ParseURL(raw string) (o Origin, authority, target string, err error) {
	scheme, rest, _ := strings.Cut(raw, "://")
	useTLS := strings.EqualFold(scheme, "https")
	if !useTLS && !strings.EqualFold(scheme, "http") {
		return o, "", "", errors.New("the URL does not start with http:// or https://")
	}
	authority = rest
	if index := strings.IndexAny(rest, "/?"); index >= 0 {
		authority, target = rest[:index], rest[index:]
	}
	if !strings.HasPrefix(target, "/") {
		target = "/" + target
	}
	o, err = ParseOrigin(useTLS, authority)
	return o, authority, target, err
}

func (o Origin) defaultPort() int {
	if o.UsesTLS {
		return 443
	}
	return 80
}

// Address returns host:port.
func (o Origin) Address() string { return net.JoinHostPort(o.Host, strconv.Itoa(o.Port)) }

// Authority returns the host, with the port unless it is the scheme's default.
func (o Origin) Authority() string {
	return strings.TrimSuffix(o.Address(), ":"+strconv.Itoa(o.defaultPort()))
}

// String returns scheme://authority.
func (o Origin) String() string {
	if o.UsesTLS {
		return "https://" + o.Authority()
	}
	return "http://" + o.Authority()
}

// Pins maps hosts to fixed addresses, which need not be public. A key is an Origin's Address, or its Host to match every
// other port.
type Pins map[string]netip.AddrPort

// FindKey returns the key of the entry that applies to o, or "".
func (p Pins) FindKey(o Origin) string {
	if len(p) == 0 {
		return ""
	}
	for _, key := range []string{o.Address(), o.Host} {
		if p[key].IsValid() {
			return key
		}
	}
	return ""
}

// Dial connects to an operator-configured address, or to its pinned address if it has one.
func (p Pins) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if o, err := ParseOrigin(false, address); err == nil && p.FindKey(o) != "" {
		address = p[p.FindKey(o)].String()
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
