package policy

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/idna"
	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"

	"github.com/outseal/outseal/mime"
)

func checkSeededProperty(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}

// Labels that are each other's prefixes and suffixes make near misses common.
var labelGenerator = rapid.SliceOfN(rapid.SampledFrom([]string{"a", "aa", "a-a", "bü", "abü"}), 1, 3)

func drawEncoding(t *rapid.T, labels []string) string {
	name := strings.Join(labels, ".")
	ascii, _ := idna.ToASCII(name)
	return rapid.SampledFrom([]string{name, strings.ToUpper(name), norm.NFD.String(name), ascii, strings.ToUpper(ascii)}).Draw(t, "spelling")
}

func TestDomainMatchingUsesWholeLabels(t *testing.T) {
	checkSeededProperty(t, func(t *rapid.T) {
		listed, wildcard := labelGenerator.Draw(t, "listed"), rapid.SampledFrom([]string{"", "*."}).Draw(t, "wildcard")
		pattern := wildcard + drawEncoding(t, listed)
		p, err := Parse("policy.yaml", fmt.Appendf(nil, "internal_domains: '%s'\nallow_hosts: '%[1]s'\nallowed_senders: '*@%[1]s'", pattern))
		if err != nil {
			t.Fatal(err)
		}
		prefixed := slices.Concat([]string{"a" + listed[0]}, listed[1:])
		other := labelGenerator.Draw(t, "other")
		for _, labels := range [][]string{listed, other, prefixed, slices.Concat(other, listed), slices.Concat(listed, other)} {
			extra := len(labels) - len(listed)
			expected := extra >= 0 && (extra > 0) == (wildcard != "") && slices.Equal(labels[extra:], listed)
			name := drawEncoding(t, labels)
			address := mime.Address("Kim@" + name)
			sender := !strings.Contains(joinRuleNames(evaluateMail(p, []mime.Mail{{Envelope: mime.Envelope{From: address}}})), "sender")
			host := p.MatchAllowedHost("", name, 443)
			if p.IsExternal("", address) == expected || sender != expected || host != (HostMatch{expected, expected && wildcard == ""}) {
				t.Fatalf("%s against %s: external %v, sender %v, host %+v", name, pattern, p.IsExternal("", address), sender, host)
			}
		}
	})
}

func TestHostPatternsMatchNameAndPort(t *testing.T) {
	p := mustParsePolicy(t, `
allow_hosts: [API.example., "*.cdn.example", db_1:5432, "all.example:*", 192.0.2.7, "10.1.0.0/16:8080", "[2001:db8::1]:81", "2001:db8:5::/48", "0.0.0.0/0:82", "*:83"]
passthrough_hosts: pinned.example`)
	none, wildcard, explicit := HostMatch{}, HostMatch{IsListed: true}, HostMatch{IsListed: true, IsExplicit: true}
	for _, c := range []struct {
		host     string
		port     int
		expected HostMatch
	}{
		{"api.example", 80, explicit}, {"Api.Example.", 443, explicit}, {"api.example", 8443, none}, {"api.example", 0, none},
		{"r3---a.cdn.example", 443, wildcard}, {"cdn.example", 443, none}, {".cdn.example", 443, none}, {"x.example/.cdn.example", 443, none},
		{"db_1", 5432, explicit}, {"db_1", 443, none}, {"all.example", 9, explicit}, {"pinned.example", 443, explicit},
		{"192.0.2.7", 443, explicit}, {"::ffff:192.0.2.7", 443, explicit}, {"192.0.2.70", 443, none},
		{"10.1.9.9", 8080, explicit}, {"10.2.0.1", 8080, none}, {"10.1.9.9", 80, none},
		{"[2001:DB8:0::1]", 81, explicit}, {"2001:db8:5::9", 443, explicit}, {"2001:db8::1%eth0", 81, none},
		{"10.9.9.9", 82, wildcard}, {"x.example", 82, none},
		{"x.example", 83, wildcard}, {"10.9.9.9", 83, wildcard}, {"10.1", 83, none}, {"0x0a000001", 83, none}, {"", 83, none},
	} {
		if actual := p.MatchAllowedHost("", c.host, c.port); actual != c.expected {
			t.Errorf("%s port %d: got %+v, expected %+v", c.host, c.port, actual, c.expected)
		}
	}
	if p.MatchPassthroughHost("", "pinned.example", 443) != explicit || p.MatchPassthroughHost("", "api.example", 443) != none {
		t.Error("the wrong hosts pass through")
	}
}

func TestHostDenialSuggestsValidPolicyEntry(t *testing.T) {
	for _, facts := range []RequestFacts{
		{Request: Request{Host: "API.Example.", Port: 443}},
		{Request: Request{Host: "bücher.example", Port: 8080}},
		{Request: Request{Host: "2001:db8::1", Port: 443}},
		{Request: Request{Host: "[2001:db8::1]", Port: 8443}},
		{Request: Request{Host: "null", Port: 80}},
		{Request: Request{Host: "pinned.example", Port: 443}, IsTunnel: true},
	} {
		v := Default().EvaluateRequest(facts)
		if v.Action != Deny || joinRuleNames(v) != "host" {
			t.Fatalf("%+v: got %+v", facts, v)
		}
		_, line, _ := strings.Cut(v.Rules[0].Evidence[0].Reason, "policy file: ")
		if mustParsePolicy(t, line).EvaluateRequest(facts).Action != Allow {
			t.Errorf("%+v: still refused with %s", facts, line)
		}
	}
}
