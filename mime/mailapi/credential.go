package mailapi

import (
	"bytes"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// credentialNameSuffixes identify names whose values are credentials. They are in lower case, without separators.
var credentialNameSuffixes = []string{
	"authorization", "apikey", "accesstoken", "oauthtoken", "bearertoken", "refreshtoken", "servertoken",
	"accounttoken", "securitytoken", "amzsignature", "amzcredential", "password", "secret", "privatekey", "cookie",
}

func isCredentialName(name string) bool {
	name = strings.Map(func(c rune) rune {
		if c == '-' || c == '_' {
			return -1
		}
		return c
	}, strings.ToLower(name))
	return slices.ContainsFunc(credentialNameSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// markCredential marks every leaf of a value as a credential.
func (s *parseState) markCredential(n *node) {
	n.walk(func(n *node) bool {
		n.isUsed = true
		if n.kind < objectNode && len(n.raw) > 0 {
			s.credentials = append(s.credentials, n.raw)
		}
		return true
	})
}

// assignmentPattern matches what follows a name in a header, a query, JSON or a form part.
var assignmentPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:=([^&;\s"]+)|\\?"?[ \t]*:\s*\\?"?([^"\r\n]+)|"\r?\n(?:[^\r\n]+\r?\n){0,3}\r?\n([^\r\n]+))`)
})

// findCredentials searches unstructured data for credentials.
func (s *parseState) findCredentials(data []byte) {
	const maxNameBytes, maxValueBytes = 40, 16 << 10
	start := 0
	for i := 0; i < len(data) && s.err == nil; i++ {
		c := data[i]
		if c == '-' || c == '_' || 'a' <= c|0x20 && c|0x20 <= 'z' {
			continue
		}
		name := data[max(start, i-maxNameBytes):i]
		assigns := c == '=' || c == ':' || c == '"' || c == '\\' || bytes.HasPrefix(data[i:], []byte(" :"))
		if assigns && len(name) >= len("key") && (isCredentialName(string(name)) || c == '=' && string(name) == "key") {
			s.incrementValueCount()
			if m := assignmentPattern().FindSubmatch(data[i:min(len(data), i+maxValueBytes)]); m != nil {
				value := data[i+len(m[0])-len(m[1])-len(m[2])-len(m[3]) : i+len(m[0])]
				s.credentials = append(s.credentials, value)
				i += len(m[0]) - 1
			}
		}
		start = i + 1
	}
}

// redactBody returns a copy of body with the given slices of it overwritten.
func redactBody(body []byte, credentials [][]byte) []byte {
	masked := bytes.Clone(body)
	for _, s := range credentials {
		offset := reflect.ValueOf(s).Pointer() - reflect.ValueOf(body).Pointer()
		if offset >= uintptr(len(body)) {
			// s is a slice of a decoded copy, so its offset in body is unknown.
			return []byte("[left out: the body holds an encoded credential]")
		}
		copy(masked[offset:], bytes.Repeat([]byte("*"), len(s)))
	}
	return masked
}
