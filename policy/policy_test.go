package policy

import (
	"crypto/sha256"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy/strictyaml"
)

// IsExternal reports whether an address is outside the agent's internal domains.
func (p *Policy) IsExternal(agent string, a mime.Address) bool {
	return !p.getSettings(agent).internalDomains.contains(a.Domain())
}

func TestDefaultEqualsEmptyFile(t *testing.T) {
	empty, builtIn := mustParsePolicy(t, ""), Default()
	mails := composeMail(t, "We will refund you $90.", "a@x.example")
	facts := Facts{Mails: mails, Content: Scan(mails), History: History{RecentRecipientCount: 50}}
	if empty.Version() != builtIn.Version() || len(builtIn.Source()) != 0 || !reflect.DeepEqual(empty.Evaluate(facts), builtIn.Evaluate(facts)) {
		t.Error("the default policy differs from an empty file")
	}
	if builtIn.RateWindow("a") != 5*time.Minute || !builtIn.IsExternal("a", "a@localhost") {
		t.Error("wrong defaults")
	}
}

func TestAccessorsReturnParsedValues(t *testing.T) {
	source := "\uFEFFlimits: {window: 1m}\r\nagents: {Bot: {limits: {window: 1d}, internal_domains: ' Corp.Example. '}}\r\n"
	p := mustParsePolicy(t, source)
	if string(p.Source()) != source || p.Version() != sha256.Sum256([]byte(source)) {
		t.Error("source or version is not of the exact bytes")
	}
	if p.RateWindow("bot") != 24*time.Hour || p.RateWindow("other") != time.Minute || !slices.Equal(p.AgentNames(), []string{"bot"}) {
		t.Errorf("windows are %v and %v, agents %v", p.RateWindow("bot"), p.RateWindow("other"), p.AgentNames())
	}
	if p.IsExternal("bot", "a@corp.example") || !p.IsExternal("other", "a@corp.example") {
		t.Error("an agent's domains are not its own")
	}
}

func TestParseRejectsInvalidPolicies(t *testing.T) {
	const rule = "rules:\n- name: r\n  "
	const exemption = "exemptions:\n- name: e\n  when: mail.external\n  "
	for _, c := range []struct{ source, expected string }{
		{"internal_domain: [a.example]", `1: internal_domain: unknown key; did you mean "internal_domains"?`},
		{"internal_domains: ['*']", `1: internal_domains[0]: "*" is not a domain`},
		{"internal_domains: a.example, b.example", `1: internal_domains[0]: "a.example, b.example" is not a domain`},
		{"internal_domains: [ann@a.example]", `1: internal_domains[0]: "ann@a.example" is not a domain`},
		{"trusted_recipients: [a.example]", `1: trusted_recipients[0]: "a.example" is not an address`},
		{"trusted_recipients: [a*@a.example]", `1: trusted_recipients[0]: "a*@a.example": * must replace`},
		{"allowed_senders: []", "1: allowed_senders: the list is empty"},
		{"allow_hosts:\n- a.example\n- https://b.example", `3: allow_hosts[1]: "https://b.example" is a URL`},
		{"allow_hosts: [a.example/v1]", `1: allow_hosts[0]: "a.example/v1" is not a host`},
		{"allow_hosts: ['*a.example']", `1: allow_hosts[0]: "*a.example" is not a host`},
		{"allow_hosts: ['*.0.0.1']", `1: allow_hosts[0]: "*.0.0.1" is not a host`},
		{"allow_hosts: ['a.example:0']", `1: allow_hosts[0]: "a.example:0" needs a port`},
		{"allow_hosts: [':80']", `1: allow_hosts[0]: ":80" is not a host`},
		{"limits:\n  window: 25h", "2: limits.window: must be between 1s and 24h"},
		{"limits: {recipients: 0}", "1: limits.recipients: must be at least 1"},
		{"commitment_floor: 50", "1: commitment_floor: expected `key: value` lines"},
		{"commitment_floor: {dollars: 5}", `1: commitment_floor.dollars: "dollars" is not a currency code`},
		{"commitment_floor: {USD: -5}", "1: commitment_floor.USD: must not be negative"},
		{"observe: [comitment]", `1: observe[0]: "comitment" is not a rule that can be named here; did you mean "commitment"?`},
		{"observe: [unauthorized]", "1: observe[0]: unauthorized is always enforced"},
		{"disable: [bcc, Unauthorized]", "1: disable[1]: unauthorized is always enforced"},
		{"disable: tunnel", "1: disable[0]: tunnel is always enforced"},
		{"disable: all", `1: disable[0]: "all" is not a rule`},
		{"review: {approvals: 0}", "1: review.approvals: must be between 1 and 20"},
		{"review: {escalate_to: b, escalate_after: 1h}", "1: review.escalate_to: needs a group"},
		{"review: {group: a, escalate_to: b}", "1: review.escalate_to: needs escalate_after"},
		{"review: {escalate_after: 1h}", "1: review.escalate_after: needs escalate_to"},
		{"review: {group: a, escalate_to: b, escalate_after: 2h, expires: 1h}", "1: review.expires: the hold would expire before"},
		{"review_by_rule: {secret: {approvals: 2}}", `1: review_by_rule.secret: "secret" is not a rule that holds`},
		{"rules: [{when: 'true'}]", "1: rules[0].name: a rule needs a name"},
		{"rules: [{name: a b}]", `1: rules[0].name: "a b" is not a name`},
		{"rules: [{name: bcc}]", `1: rules[0].name: "bcc" is built in`},
		{rule + "when: 'true'\n- name: R", `4: rules[1].name: another rule is called "r"`},
		{rule + "action: hold", "2: rules[0].when: a condition is needed"},
		{rule + "action: allow", "3: rules[0].action: a rule can only hold or deny"},
		{rule + "action: held", `3: rules[0].action: unknown action "held"; did you mean "hold"?`},
		{rule + "action: deny\n  approvals: 2", "3: rules[0].action: a deny rule takes no review options"},
		{rule + "when: mail.subjct == 'a'", `3: rules[0].when: undefined field 'subjct'; did you mean "subject"?`},
		{rule + "when: mail.amounts.exists(a, a.vlue > 1)", `3: rules[0].when: undefined field 'vlue'; did you mean "value"?`},
		{rule + "when: email.external", `3: rules[0].when: undeclared reference to 'email' (did you mean 'mail'?)`},
		{rule + "when: mail.subject", "3: rules[0].when: the condition must be true or false, but is of type string"},
		{rule + "when: mail.subject > 5", "3: rules[0].when: found no matching overload"},
		{rule + "when: mail.subject.matches('(')", "3: rules[0].when: invalid matches argument"},
		{rule + "when: mail.external &&", "3: rules[0].when: Syntax error"},
		{rule + "when: ! mail.external", "3: rules[0].when: a value that starts with ! needs quotes"},
		{exemption, "2: exemptions[0].rules: name the built-in rules"},
		{exemption + "rules: [unauthorized]", "4: exemptions[0].rules[0]: unauthorized is always enforced"},
		{exemption + "rules: [all]", `4: exemptions[0].rules[0]: "all" is not a rule`},
		{exemption + "rules: [host]", "4: exemptions[0].rules[0]: host applies to plain requests"},
		{"agents:\n  a.b:\n    limits:\n      window: 0s", "4: agents.a.b.limits.window: must be between"},
		{"agents:\n  Bot: {}\n  bot: {}", "3: agents.bot: this agent is listed twice"},
		{"commitment_floor:\n  usd: 5\n  USD: 500", "3: commitment_floor.USD: the key is already set on line 2"},
		{"review_by_rule:\n  bcc: {approvals: 2}\n  BCC: {group: legal}", "3: review_by_rule.BCC: the key is already set on line 2"},
		{"agents: {a: {agents: {}}}", "1: agents.a.agents: unknown key"},
		{"observe: all\n---\ndisable: bcc", "2: a second YAML document"},
	} {
		if _, err := Parse("policy.yaml", []byte(c.source)); err == nil || !strings.HasPrefix(err.Error(), "policy.yaml:"+c.expected) {
			t.Errorf("%q:\n got %v\nwant policy.yaml:%s", c.source, err, c.expected)
		}
	}
}

func readFile(t testing.TB, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func mustParsePolicy(t testing.TB, source string) *Policy {
	t.Helper()
	p, err := Parse("policy.yaml", []byte(source))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func FuzzParse(f *testing.F) {
	names, _ := filepath.Glob("testdata/*.yaml") // The pattern is valid.
	for _, name := range names {
		f.Add(readFile(f, name))
	}
	mails := composeMail(f, "We will refund you $90.", "a@x.example")
	facts := Facts{Mails: mails, Content: Scan(mails), History: History{IsUnauthorized: true}}
	f.Fuzz(func(t *testing.T, source []byte) {
		p, err := Parse("policy.yaml", source)
		if err != nil {
			if _, located := errors.AsType[*strictyaml.Error](err); !located {
				t.Fatalf("the error names no file: %v", err)
			}
			return
		}
		for _, facts.Agent = range append(p.AgentNames(), "other") {
			if p.Evaluate(facts).Action == Allow {
				t.Fatal("a policy let unauthorized mail through")
			}
			if p.EvaluateRequest(RequestFacts{Agent: facts.Agent, IsMailAPI: true, IsTunnel: true}).Action != Deny {
				t.Fatal("a policy opened a tunnel to a mail API")
			}
		}
	})
}
