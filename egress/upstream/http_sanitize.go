package upstream

import (
	"net/url"
	"strings"

	"github.com/outseal/outseal/policy"
	"github.com/outseal/outseal/policy/detect"
)

// maxRecordedTargetBytes bounds the path, and the query's names, in a record's detail.
const maxRecordedTargetBytes = 2 << 10

// FormatRequestLine returns the method and full URL of req. It may contain a credential.
func FormatRequestLine(req *Request) string {
	return req.Method + " " + req.Origin.String() + req.Target
}

// maskURLPart masks the secrets in text, including percent-encoded ones, and truncates it.
func maskURLPart(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil && decoded != text {
		if masked := detect.Mask(decoded); masked != decoded {
			text = masked
		}
	}
	text = detect.Mask(text)
	return strings.ToValidUTF8(text[:min(len(text), maxRecordedTargetBytes)], "\uFFFD")
}

// SanitizePath returns the path of req with its secrets masked.
func SanitizePath(req *Request) string {
	path, _, _ := strings.Cut(req.Target, "?")
	// The text after a semicolon is a parameter, such as a session id.
	path, _, _ = strings.Cut(path, ";")
	return maskURLPart(policy.MaskPathTokens(req.Origin.Host, path))
}

// SanitizeURL returns the URL of req without secrets or query values.
func SanitizeURL(req *Request) string {
	_, query, hasQuery := strings.Cut(req.Target, "?")
	if !hasQuery {
		return req.Origin.String() + SanitizePath(req)
	}
	var names []string
	for pair := range strings.SplitSeq(query, "&") {
		// Without an equals sign, the entire pair may be a value.
		if name, value, _ := strings.Cut(pair, "="); strings.Trim(value, "=") != "" {
			names = append(names, name+"=")
		}
	}
	return req.Origin.String() + SanitizePath(req) + "?" + maskURLPart(strings.Join(names, "&"))
}
