package policy

import (
	"fmt"
	"strings"

	"github.com/outseal/outseal/mime"
)

// domainPattern is a domain's key, or that key after a dot for all its subdomains.
type domainPattern string

func (p *domainPattern) UnmarshalText(text []byte) error {
	domain, wildcard := strings.CutPrefix(strings.TrimPrefix(string(text), "@"), "*.")
	key, err := mime.NormalizeDomain(strings.TrimSuffix(domain, "."))
	if err != nil {
		return fmt.Errorf("%.80q is not a domain such as corp.example or *.corp.example", text)
	}
	if wildcard {
		key = "." + key
	}
	*p = domainPattern(key)
	return nil
}

type domainSet map[domainPattern]bool

func (s domainSet) withPatterns(patterns []domainPattern) domainSet {
	if len(patterns) == 0 {
		return s
	}
	all := mergeMaps(s, nil)
	for _, pattern := range patterns {
		all[pattern] = true
	}
	return all
}

// contains reports whether the domain key matches a pattern. It compares whole labels only.
func (s domainSet) contains(domain string) bool {
	for i := range len(domain) {
		if (i == 0) != (domain[i] == '.') && s[domainPattern(domain[i:])] {
			return true
		}
	}
	return false
}

// addressPattern is one address's key, or every address in some domains.
type addressPattern struct {
	key     string
	domains domainPattern
}

func (p *addressPattern) UnmarshalText(text []byte) error {
	local, domain, found := strings.Cut(string(text), "@")
	switch {
	case !found:
		return fmt.Errorf(`%.80q is not an address; write a whole domain as "*@domain.example"`, text)
	case local == "*" || local == "":
		return p.domains.UnmarshalText([]byte(domain))
	case strings.Contains(string(text), "*"):
		return fmt.Errorf(`%.80q: * must replace a whole local part or label, as in "*@domain.example" or "*@*.domain.example"`, text)
	}
	address, err := mime.ParseAddress(string(text))
	p.key = address.Key()
	return err
}

type addressSet struct {
	keys    map[string]bool
	domains domainSet
}

func (s addressSet) withPatterns(patterns []addressPattern) addressSet {
	if len(patterns) == 0 {
		return s
	}
	keys := mergeMaps(s.keys, nil)
	var domains []domainPattern
	for _, pattern := range patterns {
		if pattern.domains != "" {
			domains = append(domains, pattern.domains)
		} else {
			keys[pattern.key] = true
		}
	}
	return addressSet{keys, s.domains.withPatterns(domains)}
}

func (s addressSet) isEmpty() bool { return len(s.keys)+len(s.domains) == 0 }

func (s addressSet) contains(m normalizedAddress) bool {
	return s.keys[m.key] || s.domains.contains(m.domain)
}

type normalizedAddress struct {
	address     mime.Address
	key, domain string
}

func normalizeAddress(address mime.Address) normalizedAddress {
	key := address.Key()
	return normalizedAddress{address, key, key[strings.LastIndexByte(key, '@')+1:]}
}

func collectAddressKeys(lists ...[]mime.Address) map[string]bool {
	var keys map[string]bool
	for _, list := range lists {
		for _, address := range list {
			if keys == nil {
				keys = make(map[string]bool, len(list))
			}
			keys[address.Key()] = true
		}
	}
	return keys
}
