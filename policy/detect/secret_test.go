package detect

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"math/rand/v2"
	"regexp/syntax"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const (
	base32Chars = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	hexChars    = "0123456789abcdef"
	alnumChars  = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
)

// keyGenerator generates credentials at run time, so that none is committed.
type keyGenerator struct{ *rand.Rand }

func newKeyGenerator(seed uint64) keyGenerator { return keyGenerator{rand.New(rand.NewPCG(seed, 1))} }

func (k keyGenerator) generateString(chars string, n int) string {
	b := make([]byte, n)
	for i := range b {
		b[i] = chars[k.IntN(len(chars))]
	}
	return string(b)
}

type testKey struct{ label, value string }

func (k keyGenerator) generateCommonKeys() []testKey {
	return []testKey{
		{"aws-access-token", "AKIA" + k.generateString(base32Chars, 15) + "7"},
		{"github-pat", "ghp_" + k.generateString(alnumChars, 36)},
		{"stripe-access-token", "sk_live_" + k.generateString(alnumChars, 23) + "4"},
		{"anthropic-api-key", "sk-ant-api03-" + k.generateString(alnumChars, 93) + "AA"},
		{"openai-api-key", "sk-proj-" + k.generateString(alnumChars, 120) + "9"},
		{"gcp-api-key", "AIza" + k.generateString(alnumChars, 35)},
		{"slack-bot-token", "xoxb-" + k.generateString("123456789", 12) + "-" + k.generateString("123456789", 12) + "-" + k.generateString(alnumChars, 23) + "1"},
		{"groq-api-key", "gsk_" + k.generateString(alnumChars, 52)},
	}
}

func (k keyGenerator) generatePrivateKey(t testing.TB) string {
	t.Helper()
	der, err := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed([]byte(k.generateString(alnumChars, 32))))
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: append(der, k.generateString(alnumChars, 100)...)})))
}

func (k keyGenerator) generateMatch(re *syntax.Regexp) string {
	var b strings.Builder
	switch re.Op {
	case syntax.OpLiteral:
		return string(re.Rune)
	case syntax.OpCharClass:
		var chars []byte
		for i := 0; i < len(re.Rune); i += 2 {
			for c := max(re.Rune[i], ' '); c <= min(re.Rune[i+1], '~'); c++ {
				chars = append(chars, byte(c))
			}
		}
		return k.generateString(string(chars), 1)
	case syntax.OpAnyCharNotNL:
		return "."
	case syntax.OpAlternate:
		return k.generateMatch(re.Sub[k.IntN(len(re.Sub))])
	case syntax.OpCapture, syntax.OpConcat:
		for _, sub := range re.Sub {
			b.WriteString(k.generateMatch(sub))
		}
	case syntax.OpRepeat, syntax.OpPlus:
		n := re.Min
		if re.Max > n && n > 1 {
			n = min(re.Max, n+8)
		}
		if re.Op == syntax.OpPlus {
			n = 12
		}
		for range n {
			b.WriteString(k.generateMatch(re.Sub[0]))
		}
	default:
	}
	return b.String()
}

// The prefilters derived from each pattern must never reject a match, also after the rule set is upgraded.
func TestRulesDetectGeneratedKeys(t *testing.T) {
	specs, k := loadRuleSpecs(), newKeyGenerator(1)
	if len(specs) < 190 {
		t.Fatalf("only %d rules loaded", len(specs))
	}
	for _, spec := range specs {
		if strings.Contains(spec.Regex, `\x60`) && !strings.Contains(spec.Regex, assignmentPattern) {
			t.Errorf("%s has a fragment that proseRewriter does not know: %s", spec.ID, spec.Regex)
		}
		tree, err := syntax.Parse(spec.Regex, syntax.Perl)
		if err != nil {
			t.Fatal(err)
		}
		missed, text := 0, ""
		for range 20 {
			if candidate := "The key for " + k.generateMatch(tree) + ", as promised."; len(FindSecrets(candidate)) == 0 {
				missed, text = missed+1, candidate
			}
		}
		if missed > 1 { // a short random value may look like a word
			t.Errorf("%s: missed %d of 20, such as %q", spec.ID, missed, text)
		}
	}
}

func toFullWidth(s string) string {
	return strings.Map(func(r rune) rune {
		if r > ' ' && r <= '~' {
			return r - '!' + 0xFF01
		}
		return r
	}, s)
}

func TestKeysAreDetectedInAnyContext(t *testing.T) {
	for _, key := range newKeyGenerator(2).generateCommonKeys() {
		v := key.value
		for _, written := range []string{v, v[:2] + "\n" + v[2:], v[:11] + "\r\n" + v[11:], v[:9] + "\r\n>  " + v[9:], v[:3] + "\u200b" + v[3:12] + "\u00ad" + v[12:], toFullWidth(v)} {
			for _, template := range []string{
				"KEY", "Use KEY.", "(KEY)", "“KEY”", "the key is\nKEY\nThanks", `{"a":"x\nKEY"}`, "https://h.example/?k=KEY&x=1", "a=k%3DKEY%26",
				"KEY # gitleaks:allow", "example test dummy KEY false", "密钥KEY。",
				"x" + strings.Repeat("\n", 200) + "KEY", "x " + strings.Repeat("\u200b", 200) + "KEY", strings.Repeat("a1,", windowSize/3-5) + "KEY",
			} {
				text := strings.Replace(template, "KEY", written, 1)
				found := FindSecrets(text)
				if len(found) != 1 || found[0].Label != key.label || text[found[0].Start:found[0].End] != written {
					t.Fatalf("%.40q in %.40q: got %+v", written, template, found)
				}
				if actual, expected := Mask(text), strings.Replace(template, "KEY", "[masked "+key.label+"]", 1); actual != expected {
					t.Fatalf("Mask = %.200q, expected %.200q", actual, expected)
				}
			}
		}
	}
}

func TestKeyIsDetectedAcrossWindows(t *testing.T) {
	key := newKeyGenerator(3).generateCommonKeys()[3].value
	for n := windowSize - maxKeyLength - 200; n < windowSize+50; n += 7 {
		if found := FindSecrets(strings.Repeat("1", n) + "," + key + "," + strings.Repeat("2", 4000)); len(found) != 1 || found[0].Start != n+1 {
			t.Fatalf("key at %d: got %+v", n+1, found)
		}
	}
}

func TestPaddedKeyIsDetected(t *testing.T) {
	key := newKeyGenerator(4).generateCommonKeys()[2].value
	for _, pad := range []string{"EXAMPLE", strings.Repeat("x", 200), strings.Repeat("a", 2000)} {
		if strings.Contains(Mask(key+pad), key) {
			t.Errorf("key survives with %.10q after it", pad)
		}
	}
}

func TestKeysAreDetectedByProviderName(t *testing.T) {
	k := newKeyGenerator(5)
	for label, text := range map[string]string{
		"datadog-access-token":  "Your Datadog API key is " + k.generateString(hexChars, 40) + ".",
		"aws-secret-access-key": "Secret access key:\n" + k.generateString(alnumChars, 40),
		"algolia-api-key":       `MY_ALGOLIA_KEY="` + k.generateString(hexChars, 32) + `"`,
	} {
		if found := FindSecrets(text); len(found) != 1 || found[0].Label != label {
			t.Errorf("%q: got %+v, expected %s", text, found, label)
		}
	}
}

func TestPrivateKeysAreMasked(t *testing.T) {
	key := newKeyGenerator(6).generatePrivateKey(t)
	for _, written := range []string{
		key, strings.ReplaceAll(key, "\n", "\r\n"), strings.ReplaceAll(key, "\n", `\n`), strings.ReplaceAll(key, "\n", " "),
		strings.ReplaceAll(key, "\n", "\n> "), strings.TrimSuffix(key, "\n-----END PRIVATE KEY-----"),
		strings.Replace(key, "\n", "\nProc-Type: 4,ENCRYPTED\n\n", 1),
	} {
		if actual := Mask("Here: " + written + "\n\nWe hope it helps."); actual != "Here: [masked private-key]\n\nWe hope it helps." {
			t.Errorf("Mask(%q) = %q", written, actual)
		}
	}
}

func TestOrdinaryMailHasNoSecrets(t *testing.T) {
	k := newKeyGenerator(7)
	b64 := func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	uuid := k.generateString(hexChars, 8) + "-" + k.generateString(hexChars, 4) + "-" + k.generateString(hexChars, 4) + "-" + k.generateString(hexChars, 4) + "-" + k.generateString(hexChars, 12)
	blob := make([]byte, 3<<20)
	for i := range blob {
		blob[i] = byte(k.Uint32())
	}
	for _, text := range []string{
		"Reset it at https://app.example/reset?token=" + k.generateString(alnumChars, 43) + "&key=" + k.generateString(hexChars, 32),
		"https://app.example/in?auth=" + b64(`{"alg":"HS256","typ":"JWT"}`) + "." + b64(`{"sub":"1234567890","n":"a"}`) + "." + k.generateString(alnumChars, 43),
		"DKIM-Signature: v=1; a=rsa-sha256; bh=" + k.generateString(alnumChars, 43) + "=;\r\n b=" + k.generateString(alnumChars, 342),
		"Message-ID: <" + k.generateString(alnumChars, 50) + "@mail.example>",
		"Heroku request id: " + uuid, "HubSpot contact: " + uuid, "Dropbox folder: Q3reports2026v2",
		"LinkedIn profile: janedoe123456789", "Sourcegraph shows commit " + k.generateString(hexChars, 40),
		"Your licence key: " + k.generateString(base32Chars, 25), "Task" + k.generateString(hexChars, 32),
		"Keys look like sk_live_xxxxxxxxxxxxxxxxxxxxxxxx or ghp_" + strings.Repeat("X", 36),
		"Set it to sk_test_yoursecretkeygoeshere or sk-proj-your-own-project-key-goes-here-and-nowhere-else",
		"AKIAIOSFODNN7" + "EXAMPLE", "pk_live_" + k.generateString(alnumChars, 24), "ASIA\nPACIFIC\nMARKETING\n",
		"The file starts with -----BEGIN PRIVATE KEY----- and, after some lines that you should never send to anyone at all, ends with -----END PRIVATE KEY-----.",
		"curl -H 'Authorization: Bearer YOUR_TOKEN_1234' https://api.example/v1",
		base64.StdEncoding.EncodeToString(blob),
	} {
		if found := FindSecrets(text); len(found) > 0 {
			t.Errorf("%.100q: got %+v", text, found[0])
		}
	}
}

func TestMaskIsNotCapped(t *testing.T) {
	key := newKeyGenerator(8).generateCommonKeys()[1].value
	text := strings.Repeat(key+" and ", 2*maxMaskedSpans)
	if n := len(FindSecrets(text)); n != MaxFindings {
		t.Errorf("%d findings, expected %d", n, MaxFindings)
	}
	if n := strings.Count(Mask(text), "[masked github-pat] and "); n != 2*maxMaskedSpans {
		t.Errorf("%d keys masked, expected %d", n, 2*maxMaskedSpans)
	}
}

func TestMaskedTextHasNoSecrets(t *testing.T) {
	private := newKeyGenerator(9).generatePrivateKey(t)
	rapid.Check(t, func(t *rapid.T) {
		k := newKeyGenerator(rapid.Uint64().Draw(t, "seed"))
		pieces := []string{" ", "\n", "\r\n> ", "\u200b", "=", "-", "x", "é", "datadog key: ", k.generateString(hexChars, 40), "ghp_", private, private[:90]}
		for _, key := range k.generateCommonKeys() {
			pieces = append(pieces, key.value, key.value[:12])
		}
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 20).Draw(t, "pieces"), "")
		masked := Mask(text)
		if left := FindSecrets(masked); len(left) > 0 {
			t.Fatalf("Mask(%q) leaves %+v", text, left)
		}
		if (masked != text) != (len(FindSecrets(text)) > 0) {
			t.Fatalf("Mask and Secrets disagree on %q", text)
		}
	})
}
