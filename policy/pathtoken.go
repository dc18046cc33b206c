package policy

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	maskedSegment = "[masked]"
	// minTokenLength applies after a keyword, and minRandomSegmentLength to a segment without one.
	minTokenLength, minRandomSegmentLength = 12, 20
)

var (
	// tokenKeywords are the words, in the singular, after which a path has a token.
	tokenKeywords = strings.Fields(`reset password recover recovery verify verification confirm confirmation activate activation
		invite invitation magic magiclink login signin auth unsubscribe unlock token key apikey secret otp hook webhook share`)

	botTokenPattern = regexp.MustCompile(`^bot\d+:.`)
	typedIDPattern  = regexp.MustCompile(`^[a-z]{2,12}[_-][A-Za-z0-9]+$`)
	urlPattern      = regexp.MustCompile(`://[^\s/"'<>\\?#]+/[^\s"'<>\\?#)\x60]+`)
)

// MaskPathTokens returns path with each token masked: at the host's known credential
// position, after a keyword such as "reset", and any random segment that is not a resource id.
func MaskPathTokens(host, path string) string {
	if bare, _ := stripHostCredentials(host, path, ""); bare != path {
		path = "/" + maskedSegment + bare
	}
	if len(path) <= minTokenLength {
		return path
	}
	subdomain, _, _ := strings.Cut(host, ".")
	afterKeyword, afterCollection := hasTokenKeyword(subdomain), false
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		if decoded, err := url.PathUnescape(segment); err == nil {
			segment = decoded
		}
		switch {
		case strings.HasPrefix(segment, "bot") && botTokenPattern.MatchString(segment),
			afterKeyword && isTokenLike(segment),
			!afterCollection && isRandom(segment) && !typedIDPattern.MatchString(segment):
			segments[i], afterCollection = maskedSegment, false
		case hasTokenKeyword(segment):
			afterKeyword, afterCollection = true, false
		default:
			// A plural noun names a collection, so the next segment is an id. Google uses "d" for documents.
			afterCollection = len(segment) > 2 && strings.HasSuffix(segment, "s") || segment == "d"
			afterKeyword = afterKeyword && !afterCollection
		}
	}
	return strings.Join(segments, "/")
}

// MaskURLTokens applies MaskPathTokens to each absolute URL in text.
func MaskURLTokens(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	return urlPattern.ReplaceAllStringFunc(text, func(match string) string {
		host, path, _ := strings.Cut(match[len("://"):], "/")
		// A marker from an earlier pass ends the path.
		unmasked, _, _ := strings.Cut(path, "[masked")
		if unmasked == "" {
			return match
		}
		return "://" + host + MaskPathTokens(host, "/"+unmasked) + path[len(unmasked):]
	})
}

func hasTokenKeyword(segment string) bool {
	for word := range strings.FieldsFuncSeq(strings.ToLower(segment), func(r rune) bool { return r < 'a' || r > 'z' }) {
		word = strings.TrimSuffix(word, "s")
		if slices.Contains(tokenKeywords, word) || strings.HasSuffix(word, "password") {
			return true
		}
	}
	return false
}

// countTransitions counts the changes between digits, lower case and upper case in segment. A lower-case letter after an
// upper-case letter, as in a word, is not counted.
func countTransitions(segment string) (count int) {
	var previous byte
	for _, c := range []byte(segment) {
		var class byte
		switch {
		case c >= 'a' && c <= 'z':
			class = 'a'
		case c >= 'A' && c <= 'Z':
			class = 'A'
		case c >= '0' && c <= '9':
			class = '0'
		}
		if class != 0 && previous != 0 && class != previous && (previous != 'A' || class != 'a') {
			count++
		}
		previous = class
	}
	return count
}

func isTokenLike(segment string) bool {
	return len(segment) >= minTokenLength && countTransitions(segment) >= 3 && !strings.Contains(segment, "@")
}

// isRandom excludes hexadecimal digests and UUIDs, which have one letter case.
func isRandom(segment string) bool {
	return len(segment) >= minRandomSegmentLength && isTokenLike(segment) && countTransitions(segment)*5 >= len(segment) &&
		strings.ToLower(segment) != segment && strings.ToUpper(segment) != segment
}
