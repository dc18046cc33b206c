package detect

import (
	"slices"
	"strings"
)

// A credential identified only by its context has too many false positives to deny mail, but is masked in stored data.

const (
	maxNameLength       = 32   // bytes of a credential's name that are read
	maxCredentialLength = 8192 // bytes
	minPasswordLength   = 4
	minTokenLength      = 12
)

var (
	passwordNames = []string{"password", "passwd", "passphrase", "passcode", "pwd", "passwort"}
	tokenNames    = []string{"token", "secret", "apikey", "accesskey", "secretkey", "privatekey", "authorization"}
	authSchemes   = []string{"bearer ", "basic ", "token "}
)

// appendCredentialSpans appends the passwords, tokens and JWTs in text, sorted and disjoint.
func appendCredentialSpans(found []span, text string) []span {
	for i := 0; i < len(text); i++ {
		var s span
		switch c := text[i]; {
		case c == ':' && strings.HasPrefix(text[i:], "://"):
			s = matchURLPassword(text, i+len("://"))
		case c == ':', c == '=':
			s = matchNamedValue(text, i, i+1)
		case c == 'J' && i >= 2 && text[i-2:i] == "ey":
			s = matchJWT(text, i-2)
		case c != ' ' || i == 0:
		case text[i-1]|0x20 == 'd' && len(text) > i+4 && strings.EqualFold(text[i:i+4], " is "):
			s = matchNamedValue(text, i, i+len(" is"))
		case text[i-1]|0x20 == 'r' && i >= 6 && strings.EqualFold(text[i-6:i], "bearer"):
			if end := findValueEnd(text, i+1, tokenDelimiters); isToken(text[i+1 : end]) {
				s = span{i + 1, end, "token"}
			}
		}
		if s.label != "" {
			found = append(found, s)
		}
		i = max(i, s.end-1) // an unlabeled span is a range that needs no rescan
	}
	return found
}

// Delimiters that end a value, besides a space. They include quotes and escapes, so masked JSON stays valid.
const (
	passwordDelimiters = "\"\\`<"
	tokenDelimiters    = passwordDelimiters + "'>&;,()[]{}"
)

func findValueEnd(text string, start int, delimiters string) int {
	end := start + len(cutAtDelimiter(text[start:min(len(text), start+maxCredentialLength)], delimiters))
	return start + len(strings.TrimRight(text[start:findRuneStart(text, end)], ".,;:)'"))
}

func hasDigit(s string) bool { return strings.ContainsAny(s, "0123456789") }

func isToken(value string) bool {
	return len(value) >= minTokenLength && !isReference(value) && !strings.Contains(value, "@") && looksRandom([]byte(value))
}

// isReference reports whether value is a placeholder, variable, path or link.
func isReference(value string) bool {
	return strings.IndexByte("[{(*/~", value[0]) >= 0 || strings.Contains(value, "://") || strings.HasPrefix(value, "${") ||
		value[0] == '$' && !hasDigit(value) || strings.Trim(value, "xX•.") == ""
}

func matchURLPassword(text string, i int) span {
	authority := text[i:findValueEnd(text, i, passwordDelimiters+"/?#>")]
	colon, at := strings.IndexByte(authority, ':'), strings.LastIndexByte(authority, '@')
	if colon < 0 || at <= colon+1 || isReference(authority[colon+1:at]) {
		return span{}
	}
	return span{i + colon + 1, i + at, "password"}
}

// readNameBefore returns the letters, in lower case, of the name before text[i]. It
// is empty within a path, a Message-ID or a tagged address.
func readNameBefore(text string, i int, buf *[maxNameLength]byte) []byte {
	n := len(buf)
	for range maxNameLength {
		c, start := readPreviousVisibleChar(text, i)
		i = start
		switch {
		case isLetter(c):
			n--
			buf[n] = c | 0x20
		case c == '_', c == '-', n == len(buf) && strings.IndexByte(" \"'\\*", c) >= 0:
		case c == ' ' && string(buf[n:]) == "key": // "API key"
		case c == '/', c == '<', c == '+':
			return nil
		default:
			return buf[n:]
		}
	}
	return buf[n:]
}

// matchNamedValue finds a credential whose name ends at text[i] and whose separator ends at next.
func matchNamedValue(text string, i, next int) span {
	var buf [maxNameLength]byte
	name := readNameBefore(text, i, &buf)
	hasNameSuffix := func(ending string) bool {
		return len(name) >= len(ending) && string(name[len(name)-len(ending):]) == ending
	}
	password := slices.ContainsFunc(passwordNames, hasNameSuffix)
	if !password && (!slices.ContainsFunc(tokenNames, hasNameSuffix) || hasNameSuffix("pagetoken")) {
		return span{}
	}
	lead := text[next:min(next+maxNameLength, len(text))]
	start := next + len(lead) - len(strings.TrimLeft(strings.TrimPrefix(lead, "**"), " \t\r\n\u00a0"))
	bare := strings.TrimLeft(text[start:min(start+4, len(text))], "\\\"'`")
	quoted := len(bare) < min(4, len(text)-start)
	start = min(start+4, len(text)) - len(bare)
	if password {
		if text[i] == '=' && !quoted && isArgumentName(text[:i]) && isExpression(text[start:findValueEnd(text, start, passwordDelimiters)], true) {
			return span{}
		}
		return matchPassword(text, start, text[i] == '=' && start == next, quoted)
	}
	for _, scheme := range authSchemes {
		if from := start + len(scheme); from < len(text) && strings.EqualFold(text[start:from], scheme) {
			if end := findValueEnd(text, from, tokenDelimiters); end-from >= 2*minPasswordLength && !isReference(text[from:end]) && !isWord([]byte(text[from:end])) {
				return span{from, end, "token"}
			}
		}
	}
	s := span{start: start, end: findValueEnd(text, start, tokenDelimiters)}
	if isToken(text[s.start:s.end]) {
		s.label = "token"
	}
	return s
}

// matchPassword accepts any assigned or quoted value. In prose, as in "Forgot your password: click here", it rejects
// word-like values.
func matchPassword(text string, start int, assigned, quoted bool) span {
	end := findValueEnd(text, start, passwordDelimiters)
	switch rest := text[start:min(start+maxMatchBytes, len(text))]; {
	case quoted && strings.ContainsAny(rest, "\"\\\n"+text[start-1:start]):
		end = start + strings.IndexAny(rest, "\"\\\n"+text[start-1:start])
	case assigned:
		end = findValueEnd(text, start, passwordDelimiters+"&;")
	}
	value := text[start:end]
	if len(value) < minPasswordLength || isReference(value) {
		return span{}
	}
	inner := strings.TrimRight(value, "!?")
	if !assigned && !quoted && (len(value) < 6 || !hasDigit(value) && !strings.ContainsAny(inner, "!#$%^&*_+") && !looksRandom([]byte(value))) {
		return span{end: end}
	}
	return span{start, end, "password"}
}

// matchJWT finds three base64url parts, which may be wrapped, from text[start].
func matchJWT(text string, start int) span {
	end, dots := start, 0
	for i := start; i < len(text); {
		c, next := readVisibleChar(text, i)
		switch {
		case isAlnum(c), c == '-', c == '_':
			end = next
		case c == '.' && dots < 2 && end == i:
			dots++
		case c == '\r', c == '\n':
			var paragraph bool
			next, paragraph = skipLineBreak(text, i)
			line := text[next:findValueEnd(text, next, tokenDelimiters)]
			if paragraph || next == i || dots == 2 && (len(line) < minPasswordLength || !looksRandom([]byte(line))) {
				next = len(text)
			}
		default:
			next = len(text)
		}
		i = next
	}
	if dots < 2 || end-start < 3*minTokenLength {
		return span{end: end}
	}
	return span{start, end, "jwt"}
}
