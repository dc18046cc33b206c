package policy

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

// HostMatch is the result of matching a host and port against a host list.
type HostMatch struct {
	IsListed bool
	// IsExplicit is set when the entry is an exact name, address or network, not a wildcard. Only such an entry allows a
	// loopback, private or link-local address.
	IsExplicit bool
}

// MatchAllowedHost looks a name or IP address up in allow_hosts and passthrough_hosts.
func (p *Policy) MatchAllowedHost(agent, host string, port int) HostMatch {
	s := p.getSettings(agent)
	return matchHost(host, port, s.allowedHosts, s.passthroughHosts)
}

// MatchPassthroughHost looks a name or IP address up in passthrough_hosts, the hosts
// to which a tunnel is not intercepted.
func (p *Policy) MatchPassthroughHost(agent, host string, port int) HostMatch {
	return matchHost(host, port, p.getSettings(agent).passthroughHosts)
}

func matchHost(host string, port int, lists ...[]hostPattern) HostMatch {
	var rule HostMatch
	target, ok := parseHost(host)
	for _, list := range lists {
		for _, pattern := range list {
			if ok && pattern.matchesPort(port) && pattern.matches(target) {
				rule = HostMatch{IsListed: true, IsExplicit: rule.IsExplicit || pattern.isExplicit()}
			}
		}
	}
	return rule
}

// parsedHost is either a name in lower-case ASCII or an address.
type parsedHost struct {
	name string
	ip   netip.Addr
}

var (
	// Service names may have underscores, which mail domains may not.
	hostProfile = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())
	// Resolvers parse a name that ends in a number, such as 127.1, as an address.
	numericLabelPattern = regexp.MustCompile(`^(\d+|0x[0-9a-f]*)$`)
)

func parseHost(text string) (parsedHost, bool) {
	if ip, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")); err == nil {
		return parsedHost{ip: ip.Unmap()}, ip.Zone() == ""
	}
	name, err := hostProfile.ToASCII(text)
	name = strings.TrimSuffix(name, ".")
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || strings.ContainsFunc(last, isInvalidLabelRune) {
			return parsedHost{}, false
		}
	}
	return parsedHost{name: name}, err == nil && (last[0] > '9' || !numericLabelPattern.MatchString(last))
}

// isInDomain reports whether name is domain or one of its subdomains.
func isInDomain(name, domain string) bool {
	subdomain, ok := strings.CutSuffix(name, domain)
	return ok && (subdomain == "" || strings.HasSuffix(subdomain, "."))
}

func isInvalidLabelRune(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

func (h parsedHost) String() string {
	if h.ip.IsValid() {
		return h.ip.String()
	}
	return h.name
}

const (
	anyWebPort = 0
	anyPort    = -1
)

// hostPattern has one of name, suffix and network set, or none to match every host.
type hostPattern struct {
	name, suffix string
	network      netip.Prefix
	port         int
}

func (p *hostPattern) UnmarshalText(text []byte) error {
	entry := string(text)
	if strings.Contains(entry, "://") {
		return fmt.Errorf("%.80q is a URL; give only its host, and its port unless that is 80 or 443", entry)
	}
	if name, port, err := net.SplitHostPort(entry); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		entry, p.port = name, int(number)
		if port == "*" {
			p.port = anyPort
		} else if err != nil || number == 0 {
			return fmt.Errorf("%.80q needs a port from 1 to 65535, or *", text)
		}
	}
	if entry == "*" {
		return nil
	}
	if network, err := netip.ParsePrefix(strings.Trim(entry, "[]")); err == nil && !network.Addr().Is4In6() {
		p.network = network.Masked()
		return nil
	}
	entry, wildcard := strings.CutPrefix(entry, "*.")
	switch h, ok := parseHost(entry); {
	case !ok || wildcard && h.ip.IsValid():
		return fmt.Errorf("%.80q is not a host such as api.example, *.cdn.example, db.example:8080 or 10.0.0.0/8", text)
	case wildcard:
		p.suffix = "." + h.name
	case h.ip.IsValid():
		p.network = netip.PrefixFrom(h.ip, h.ip.BitLen())
	default:
		p.name = h.name
	}
	return nil
}

func (p hostPattern) matches(h parsedHost) bool {
	switch {
	case p.name != "":
		return h.name == p.name
	case p.network.IsValid():
		return p.network.Contains(h.ip)
	default:
		return strings.HasSuffix(h.name, p.suffix)
	}
}

func (p hostPattern) matchesPort(port int) bool {
	if p.port == anyWebPort {
		return isWebPort(port)
	}
	return p.port == anyPort || p.port == port
}

// isExplicit treats 0.0.0.0/0 as a wildcard.
func (p hostPattern) isExplicit() bool { return p.name != "" || p.network.Bits() > 0 }

func isWebPort(port int) bool { return port == 80 || port == 443 }
