package policy

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/outseal/outseal/mime"
)

func composeMail(t testing.TB, text string, to ...mime.Address) []mime.Mail {
	t.Helper()
	var addresses []string
	for _, address := range to {
		addresses = append(addresses, string(address))
	}
	message, err := mime.Compose(mime.MessageParts{
		Header: []mime.Field{{Name: "To", Value: strings.Join(addresses, ", ")}},
		Text:   []string{text},
	})
	if err != nil {
		t.Fatal(err)
	}
	return []mime.Mail{{Envelope: mime.Envelope{From: "agent@corp.example", To: to}, Message: message}}
}

func evaluateMail(p *Policy, mails []mime.Mail) Verdict {
	return p.Evaluate(Facts{Mails: mails, Content: Scan(mails)})
}

func joinRuleNames(v Verdict) string {
	var names []string
	for _, rule := range v.Rules {
		names = append(names, rule.Name)
	}
	return strings.Join(names, " ")
}

func TestEvaluateHoldsMailWithMissingFacts(t *testing.T) {
	p := mustParsePolicy(t, "trusted_recipients: a@x.example")
	for name, c := range map[string]struct {
		mails    []mime.Mail
		expected string
	}{
		"no mail":      {nil, "unreadable"},
		"no recipient": {composeMail(t, "Hello"), "unreadable"},
		"no message":   {[]mime.Mail{{Envelope: mime.Envelope{To: []mime.Address{"a@x.example"}}}}, "bcc unreadable"},
		"not scanned":  {composeMail(t, "We will refund you $90.", "a@x.example"), "commitment"},
	} {
		if v := p.Evaluate(Facts{Mails: c.mails}); v.Action != Hold || joinRuleNames(v) != c.expected {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}

func TestBatchHasOneVerdict(t *testing.T) {
	p := mustParsePolicy(t, `
limits: {recipients: 2}
exemptions: {name: e, when: 'mail.text == "receipt"', rules: [new-recipient, mass-mail]}`)
	mails := slices.Concat(composeMail(t, "receipt", "a@x.example"), composeMail(t, "Hello", "b@x.example"), composeMail(t, "Hello", "c@x.example"))
	threads := []Thread{{}, {KnownRecipients: []mime.Address{"b@x.example", "c@x.example"}}, {}}
	actual := p.Evaluate(Facts{Mails: mails, Content: Scan(mails), History: History{Threads: threads}})
	expected := Verdict{Action: Hold, Rules: []RuleMatch{
		{Name: "new-recipient", Action: Hold, Evidence: []Evidence{{Reason: "c@x.example is not internal, trusted or already in this thread", Location: "message 3, envelope"}}},
		{Name: "mass-mail", Action: Hold, Evidence: []Evidence{{Reason: "this makes 3 recipients within 5m; the limit is 2"}}},
	}, Exempted: []AppliedExemption{{"new-recipient", "e"}, {"mass-mail", "e"}}}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v", actual)
	}
}

func TestReviewOptionsAreInherited(t *testing.T) {
	p := mustParsePolicy(t, `
review: {expires: 7d}
review_by_rule:
  commitment: {group: Finance, escalate_to: cfo, escalate_after: 4h}
  repeat: {approvals: 5, expires: 1m}
observe: repeat
rules:
  - {name: big, when: 'mail.amounts.exists(a, a.value > 500)', approvals: 2, expires: 1d}
agents:
  junior:
    review_by_rule: {big: {approvals: 3, expires: 0}}`)
	mails := composeMail(t, "We will refund you $900.", "a@x.example")
	finance := Quorum{"commitment", 1, "Finance", "cfo", 4 * time.Hour}
	for agent, expected := range map[string]Review{
		"senior": {[]Quorum{finance, {Rule: "big", Approvals: 2}}, 24 * time.Hour},
		"junior": {[]Quorum{finance, {Rule: "big", Approvals: 3}}, 7 * 24 * time.Hour},
	} {
		actual := p.Evaluate(Facts{Agent: agent, Mails: mails, Content: Scan(mails), History: History{DuplicateOf: "1"}})
		if !reflect.DeepEqual(actual.Review, expected) {
			t.Errorf("%s: got %+v", agent, actual.Review)
		}
	}
	if actual := evaluateMail(Default(), mails).Review; !reflect.DeepEqual(actual, Review{}) {
		t.Errorf("by default: got %+v", actual)
	}
}

func TestObservedRulesAreNotEnforced(t *testing.T) {
	v := evaluateMail(mustParsePolicy(t, "observe: all\nreview: {approvals: 2}"), composeMail(t, "Hello", "a@x.example"))
	if v.Action != Allow || v.ComputeStrictestAction() != Hold || len(v.Review.Quorums) != 0 {
		t.Errorf("got %+v", v)
	}
}

func TestTrustedTemplateSkipsUnreadableRule(t *testing.T) {
	p := mustParsePolicy(t, "trusted_recipients: a@x.example\ntrusted_templates: [Welcome]")
	for name, c := range map[string]struct {
		variables                          string
		usedTemplates, unreadableLocations []string
		expected                           string
	}{
		"trusted":            {"Kim", []string{"Welcome"}, []string{`template "Welcome"`}, ""},
		"another":            {"Kim", []string{"welcome"}, []string{`template "welcome"`}, "unreadable"},
		"one of two":         {"Kim", []string{"Welcome", "b"}, []string{`template "Welcome"`, `template "b"`}, "unreadable"},
		"other problem":      {"Kim", []string{"Welcome"}, []string{`template "Welcome"`, "body"}, "unreadable"},
		"not in the request": {"Kim", nil, []string{`template "Welcome"`}, "unreadable"},
		"risky variables":    {"We will refund you $90.", []string{"Welcome"}, []string{`template "Welcome"`}, "commitment"},
	} {
		mails := composeMail(t, c.variables, "a@x.example")
		for _, location := range c.unreadableLocations {
			mails[0].Message.Unreadable = append(mails[0].Message.Unreadable, mime.ParseProblem{Location: location, Reason: "cannot be seen"})
		}
		if v := p.Evaluate(Facts{Mails: mails, Content: Scan(mails), HTTP: &Request{Templates: c.usedTemplates}}); joinRuleNames(v) != c.expected {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}

func TestHTTPRulesCoverAPIMailButNotSMTP(t *testing.T) {
	p := mustParsePolicy(t, "internal_domains: x.example\nrules: {name: r, when: http.format != 'gmail'}")
	mails := composeMail(t, "Hello", "a@x.example")
	for request, expected := range map[*Request]Action{nil: Allow, {Format: "gmail"}: Allow, {Format: "ses"}: Hold} {
		if v := p.Evaluate(Facts{Mails: mails, Content: Scan(mails), HTTP: request}); v.Action != expected {
			t.Errorf("%+v: got %+v", request, v)
		}
	}
}

func generateAddresses(n int) []mime.Address {
	addresses := make([]mime.Address, n)
	for i := range addresses {
		addresses[i] = mime.Address(fmt.Sprintf("person%d@x.example", i))
	}
	return addresses
}

func TestRuleOverLimitHoldsMail(t *testing.T) {
	for expected, c := range map[string]struct {
		when  string
		mails []mime.Mail
	}{
		"cost limit exceeded":    {"mail.recipients.exists(a, mail.recipients.exists(b, a.address == b.domain))", composeMail(t, "Hello", generateAddresses(1000)...)},
		"mail.text is too large": {"mail.text.contains('z')", composeMail(t, strings.Repeat("a ", maxRuleTextBytes), "a@x.example")},
		"the rules together":     {"mail.recipients.exists(a, mail.recipients.exists(b, a.address == b.domain))", slices.Repeat(composeMail(t, "Hello", generateAddresses(100)...), 20)},
	} {
		v := evaluateMail(mustParsePolicy(t, "internal_domains: x.example\ndisable: mass-mail\nrules:\n- name: r\n  when: "+c.when), c.mails)
		if v.Action != Hold || joinRuleNames(v) != "r" || !strings.Contains(v.Rules[0].Evidence[0].Reason, expected) {
			t.Errorf("%s: got %+v", expected, v)
		}
	}
}

func TestOversizedTextFailsOnlyDependentRules(t *testing.T) {
	p := mustParsePolicy(t, "internal_domains: x.example\nrules: {name: r, when: \"mail.text.contains('z') && mail.external\"}")
	if v := evaluateMail(p, composeMail(t, strings.Repeat("a ", maxRuleTextBytes), "a@x.example")); v.Action != Allow {
		t.Errorf("got %+v", v)
	}
}

func TestEvidenceLimitKeepsUnpricedOffer(t *testing.T) {
	text := strings.Repeat("We will refund you $1.\n\n", 100) + "We will refund you in full."
	if v := evaluateMail(mustParsePolicy(t, "trusted_recipients: a@x.example\ncommitment_floor: {USD: 50}"), composeMail(t, text, "a@x.example")); v.Action != Hold {
		t.Errorf("got %+v", v)
	}
}

func TestEvidenceIsBounded(t *testing.T) {
	var text strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&text, "We will refund you $%d.\n", i+1)
	}
	mails := composeMail(t, text.String(), generateAddresses(1000)...)
	mails[0].Message.Unreadable = []mime.ParseProblem{{Location: strings.Repeat("€", 9000), Reason: strings.Repeat("é", 9000)}}
	v := evaluateMail(mustParsePolicy(t, "commitment_floor: {USD: 2500}"), slices.Repeat(mails, 3))
	encoded, err := json.Marshal(v)
	if err != nil || len(encoded) > 10_000 || joinRuleNames(v) != "new-recipient commitment mass-mail unreadable" {
		t.Fatalf("%d bytes, rules %s, error %v", len(encoded), joinRuleNames(v), err)
	}
	if last := v.Rules[0].Evidence[maxEvidenceCount]; last.Reason != "there is more of the same" {
		t.Errorf("evidence was cut silently: %+v", last)
	}
}

func TestEvaluateIsSafeForConcurrentUse(t *testing.T) {
	p := mustParsePolicy(t, string(readFile(t, "testdata/custom.yaml")))
	mails := composeMail(t, "We will refund you $90 or face legal action. "+githubToken, "a@x.example")
	facts := Facts{Mails: mails, Content: Scan(mails)}
	expected := p.Evaluate(facts)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if actual := p.Evaluate(facts); !reflect.DeepEqual(actual, expected) {
				t.Errorf("got %+v, expected %+v", actual, expected)
			}
		})
	}
	group.Wait()
}
