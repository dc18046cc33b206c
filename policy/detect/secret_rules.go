package detect

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"
	"github.com/zricethezav/gitleaks/v8/config"
)

// ruleSpec is a rule in the form of gitleaks' configuration.
type ruleSpec struct {
	ID          string
	Regex       string
	Path        string
	Keywords    []string
	SecretGroup int
	Entropy     float64
	Allowlists  []struct{ Regexes []string }
}

// excludedRuleIDPattern matches the gitleaks rules excluded because a secret denies mail: format-only heuristics, which
// match reset links and tracking ids; commands that support staff paste with example values; and public identifiers.
var excludedRuleIDPattern = regexp.MustCompile(`^(generic-api-key|jwt.*|curl-.*|twilio-api-key|mapbox-api-token|new-relic-browser-api-token)$` +
	`|-(client|access|api)-id$|-pub(lic)?-`)

const (
	privateKeyLabel   = "private-key"
	awsSecretKeyLabel = "aws-secret-access-key"
)

// customRuleSpecs add key formats that gitleaks lacks, and replace gitleaks rules with the same ID that are too permissive
// or too strict for mail.
var customRuleSpecs = []ruleSpec{
	{ID: privateKeyLabel, Regex: `(?i)-----BEGIN[ A-Z0-9_-]{0,30}PRIVATE ?KEY(?: ?BLOCK)?-----.{0,200}?[A-Z0-9+/]{40}`},
	{ID: "stripe-access-token", Regex: `\b[sr]k_(?:test|live|prod)_[a-zA-Z0-9]{16,250}`},
	{ID: "sourcegraph-access-token", Regex: `\bsgp_(?:[a-fA-F0-9]{16}_|local_)?[a-fA-F0-9]{40}\b`},
	{ID: "vault-service-token", Regex: `\bhvs\.[\w-]{24,200}`},
	{ID: "square-access-token", Regex: `\b(?:EAAA[\w-]{60}|sq0(?:atp|csp)-[\w-]{22,43})\b`},
	{ID: "anthropic-api-key", Regex: `\bsk-ant-(?:api|oat|ort)\d\d-[\w-]{32,200}`},
	{ID: "openai-api-key", Regex: `\bsk-(?:(?:proj|svcacct|admin)-[\w-]{40,250}|[a-zA-Z0-9]{48}\b)`},
	{ID: "openrouter-api-key", Regex: `\bsk-or-v1-[a-f0-9]{64}\b`},
	{ID: "groq-api-key", Regex: `\bgsk_[a-zA-Z0-9]{52}\b`},
	{ID: "xai-api-key", Regex: `\bxai-[a-zA-Z0-9]{64,120}`},
	{ID: "replicate-api-token", Regex: `\br8_[a-zA-Z0-9]{37,40}\b`},
	{ID: "google-oauth-client-secret", Regex: `\bGOCSPX-[\w-]{28}\b`},
	{ID: "google-oauth-access-token", Regex: `\bya29\.[\w.-]{50,1000}`},
	{ID: "webhook-signing-secret", Regex: `\bwhsec_[a-zA-Z0-9+/]{32,90}={0,2}`},
	{ID: "azure-storage-key", Regex: `AccountKey=([a-zA-Z0-9+/]{86}==)`},
	{ID: awsSecretKeyLabel, Regex: `(?i)(?:secret[ _-]?access|aws[ _-]?secret)[ _-]?key` + assignmentPattern + `([a-z0-9+/]{40})\b`},
	{ID: "facebook-access-token", Regex: `(?i)facebook` + namedAssignmentPattern + `(\d{15,16}[|%][\w-]{27,40})`},
	{ID: "atlassian-api-token", Regex: `\bATATT3[\w=-]{186}`},
	{ID: "atlassian-legacy-token", Regex: `(?i)(?:atlassian|confluence|jira)` + namedAssignmentPattern + `([a-z0-9]{20}[a-f0-9]{4})\b`},
}

// Rules for keys without a prefix match "provider ... = value". In mail, "provider ... is value" is equally common.
const (
	assignmentPattern      = `[\s'"\\*]{0,3}(?:=>?|>|:{1,3}=?|\?=|,|is:?)[\x60'"\\*\s=]{0,5}`
	namedAssignmentPattern = `[ \t\w.-]{0,24}` + assignmentPattern
)

// proseRewriter rewrites the fragments from which gitleaks generates its rules. gitleaks requires a quote or space after a
// key, but in a sentence any punctuation can follow.
var proseRewriter = strings.NewReplacer(
	`[\w.-]{0,50}?`, ``,
	`(?:[\x60'"\s;]|\\[nr]|$)`, `\b`,
	`(?:[\x60'"\s;]|\\[nr]|$|\b)`, `\b`,
	`(?:^|[\\'"\x60\s>=:(,)])`, `\b`,
	`(?:[\/|\#|\?|:]|$)`, `\b`,
	`(?:$|[\\'"\x60\s<),])`, `\b`,
	`(?:[ \t\w.-]{0,20})[\s'"]{0,3}(?:=|>|:{1,3}=|\|\||:|=>|\?=|,)[\x60'"\s=]{0,5}`, namedAssignmentPattern,
	`(?:[ \t\w.-]{0,20})[\s'"]{0,3})(?:=|>|:{1,3}=|\|\||:|=>|\?=|,)[\x60'"\s=]{0,5}`, `)`+namedAssignmentPattern,
)

// loadRuleSpecs returns the active rules. gitleaks' global allowlist, stop words and inline comments are ignored, so the
// scanned text cannot disable a rule.
func loadRuleSpecs() []ruleSpec {
	var upstream struct{ Rules []ruleSpec }
	if err := toml.Unmarshal([]byte(config.DefaultConfig), &upstream); err != nil {
		panic(fmt.Errorf("detect: embedded gitleaks rules: %w", err))
	}
	specs := slices.DeleteFunc(upstream.Rules, func(s ruleSpec) bool {
		replaced := slices.ContainsFunc(customRuleSpecs, func(own ruleSpec) bool { return own.ID == s.ID })
		return replaced || s.Path != "" || excludedRuleIDPattern.MatchString(s.ID)
	})
	for i := range specs {
		specs[i].Regex = proseRewriter.Replace(specs[i].Regex)
	}
	return append(specs, customRuleSpecs...)
}

// keyword is a string, matched in any case, at which a rule is tried.
type keyword struct {
	text string
	rule *secretRule
}

// keywordIndex finds keywords by the low five bits of their first three bytes,
// which ignores case at no cost.
type keywordIndex struct {
	bucketByTrigram [1 << 15]uint16
	buckets         [][]keyword // bucket 0 is empty
}

func shiftTrigram(trigram uint, c byte) uint { return (trigram<<5 | uint(c&31)) & (1<<15 - 1) }

func (i *keywordIndex) add(k keyword) {
	lead := shiftTrigram(shiftTrigram(0, k.text[0]), k.text[1])
	for third := range byte(32) {
		if len(k.text) > 2 && k.text[2]&31 != third {
			continue
		}
		bucket := &i.bucketByTrigram[shiftTrigram(lead, third)]
		if *bucket == 0 {
			*bucket = uint16(len(i.buckets))
			i.buckets = append(i.buckets, nil)
		}
		i.buckets[*bucket] = append(i.buckets[*bucket], k)
	}
}

var getKeywordIndex = sync.OnceValue(func() *keywordIndex {
	x := &keywordIndex{buckets: make([][]keyword, 1)}
	for _, spec := range loadRuleSpecs() {
		rule, keywords := newSecretRule(spec)
		for _, text := range keywords {
			x.add(keyword{text, rule})
		}
	}
	return x
})
