package policy

import (
	"encoding/base64"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// issuer is a provider whose keys are valid only at its own hosts.
type issuer struct {
	labelPrefixes []string
	// domains include their subdomains.
	domains []string
	// keyPattern, if set, distinguishes its keys from those of services that copy the format.
	keyPattern                      *regexp.Regexp
	selfHostedPrefixes              []string
	isModelProvider, isMailProvider bool
}

var issuers = []issuer{
	{labelPrefixes: []string{"private-key"}},
	{labelPrefixes: []string{"anthropic-"}, domains: []string{"anthropic.com", "claude.ai", "claude.com"}, isModelProvider: true},
	{
		labelPrefixes: []string{"openai-"}, domains: []string{"openai.com", "chatgpt.com"}, isModelProvider: true,
		keyPattern: regexp.MustCompile(`^sk-(proj|svcacct|admin)-|T3BlbkFJ`),
	},
	{labelPrefixes: []string{"openrouter-"}, domains: []string{"openrouter.ai"}, isModelProvider: true},
	{labelPrefixes: []string{"groq-"}, domains: []string{"groq.com"}, isModelProvider: true},
	{labelPrefixes: []string{"xai-"}, domains: []string{"x.ai"}, isModelProvider: true},
	{labelPrefixes: []string{"perplexity-"}, domains: []string{"perplexity.ai"}, isModelProvider: true},
	{labelPrefixes: []string{"replicate-"}, domains: []string{"replicate.com", "replicate.delivery"}, isModelProvider: true},
	{labelPrefixes: []string{"huggingface-"}, domains: []string{"huggingface.co", "huggingface.cloud", "hf.co", "hf.space"}, isModelProvider: true},
	{labelPrefixes: []string{"gcp-", "google-"}, isModelProvider: true, isMailProvider: true, domains: []string{
		"googleapis.com", "google.com", "googleusercontent.com", "run.app", "cloudfunctions.net", "appspot.com", "firebaseio.com",
		"gcr.io", "pkg.dev", "goog",
	}},
	{labelPrefixes: []string{"aws-"}, domains: []string{"amazonaws.com", "amazonaws.com.cn", "aws"}, isModelProvider: true, isMailProvider: true},
	{labelPrefixes: []string{"github-"}, selfHostedPrefixes: []string{"git.", "github.", "github-", "ghe.", "ghes."}, domains: []string{
		"github.com", "githubusercontent.com", "githubcopilot.com", "github.ai", "ghcr.io", "ghe.com",
	}},
	{labelPrefixes: []string{"gitlab-"}, domains: []string{"gitlab.com"}, selfHostedPrefixes: []string{"git.", "gitlab.", "gitlab-"}},
	{labelPrefixes: []string{"slack-"}, domains: []string{"slack.com", "slack-gov.com"}},
	{labelPrefixes: []string{"stripe-"}, domains: []string{"stripe.com"}, keyPattern: regexp.MustCompile(`^rk_|^sk_[a-z]+_(51|[A-Za-z0-9]{24}$)`)},
	{labelPrefixes: []string{"shopify-"}, domains: []string{"shopify.com", "myshopify.com"}},
	{labelPrefixes: []string{"digitalocean-"}, domains: []string{"digitalocean.com", "do-ai.run"}},
	{labelPrefixes: []string{"linear-api-"}, domains: []string{"linear.app"}},
	{labelPrefixes: []string{"notion-"}, domains: []string{"notion.com", "notion.so"}},
	{labelPrefixes: []string{"npm-"}, domains: []string{"npmjs.org", "npmjs.com", "yarnpkg.com"}},
	{labelPrefixes: []string{"pypi-"}, domains: []string{"pypi.org"}},
	{labelPrefixes: []string{"telegram-"}, domains: []string{"telegram.org"}},
	{labelPrefixes: []string{"sendgrid-"}, domains: []string{"sendgrid.com", "sendgrid.net"}, isMailProvider: true},
	{labelPrefixes: []string{"sendinblue-"}, domains: []string{"brevo.com", "sendinblue.com"}, isMailProvider: true},
	{labelPrefixes: []string{"mailgun-"}, domains: []string{"mailgun.net"}, isMailProvider: true},
	{labelPrefixes: []string{"resend-"}, domains: []string{"resend.com"}, isMailProvider: true},
	{labelPrefixes: []string{"postmark-"}, domains: []string{"postmarkapp.com"}, isMailProvider: true},
}

// credentialHeaderWords occur in the name of a header that authenticates a request. Browser clients send the key in
// Sec-WebSocket-Protocol.
var credentialHeaderWords = []string{
	"auth", "key", "token", "secret", "passw", "cookie", "signature", "credential", "session", "jwt", "websocket-protocol",
}

func isCredentialHeader(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(credentialHeaderWords, func(word string) bool { return strings.Contains(name, word) })
}

func (i issuer) ownsHost(name string) bool {
	return slices.ContainsFunc(i.domains, func(domain string) bool { return isInDomain(name, domain) })
}

func (i issuer) ownsLabel(label string) bool {
	return slices.ContainsFunc(i.labelPrefixes, func(prefix string) bool { return strings.HasPrefix(label, prefix) })
}

// acceptsCredential reports whether secret can be the credential of the request's host.
func (in *RequestInput) acceptsCredential(secret LocatedSecret) bool {
	h, _ := parseHost(in.Host) // a malformed host has no name, and matches no issuer
	hostIndex := slices.IndexFunc(issuers, func(i issuer) bool { return i.ownsHost(h.name) })
	if secret.IsConfigured() {
		// A provider can use one key for its SMTP server and its API.
		return in.IsMailAPI || in.HasInjectedCredential
	}
	keyIndex := slices.IndexFunc(issuers, func(i issuer) bool { return i.ownsLabel(secret.Label) })
	if keyIndex < 0 || hostIndex >= 0 {
		return keyIndex == hostIndex
	}
	i := issuers[keyIndex]
	isGateway := i.isModelProvider && in.Prompt != nil || i.isMailProvider && in.IsMailAPI
	return isGateway || i.keyPattern != nil && !i.keyPattern.MatchString(secret.Value) ||
		slices.ContainsFunc(i.selfHostedPrefixes, func(prefix string) bool { return strings.HasPrefix(h.name, prefix) })
}

// scanHeader finds every secret in header except the host's own credential.
func (c *RequestContent) scanHeader(in *RequestInput, header map[string][]string) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		// The proxy removes these headers before it sends the request.
		if name == "Proxy-Authorization" || name == "Authorization" && in.HasInjectedCredential {
			continue
		}
		for _, value := range header[name] {
			for _, secret := range LocateSecrets(c.detector, name+": "+decodeBasicAuth(value)) {
				// An access key id is public, and S3-compatible hosts use the same format.
				isKeyID := secret.Label == "aws-access-token" && strings.HasPrefix(value, "AWS")
				if !isCredentialHeader(name) || !isKeyID && !in.acceptsCredential(secret) {
					c.addFinding(secret.Finding, "header", " in a header that is not this host's credential")
					if secret.IsConfigured() {
						c.addPassword(decodeBasicAuth(value), "header", "")
					}
				}
			}
		}
	}
}

func decodeBasicAuth(value string) string {
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		if decoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded)); err == nil {
			return string(decoded)
		}
	}
	return value
}
