package detect

import (
	"regexp"
	"slices"
	"strings"
)

const (
	// maxDescriptionBytes bounds the text, with HTML tags, between a credential's name and its value.
	maxDescriptionBytes = 600
	maxTableRows        = 1000
	minProseValueLength = 6

	paddingExpression = `(?:[\s*\x{a0}]|&nbsp;|<[^<>]*>)*`
	// qualifierExpression matches "for the staging server" or "(temporary)".
	qualifierExpression = `(?:(?:for|of|on|to|at|für|pour|para|per|voor) [^\n:,;]{1,80}?|(?:tempor|prov+is)\pL+|\([^\n()]{1,40}\))`
	verbExpression      = `(?:(?:has been|was|is|is now|will be)\s+)?(?:(?:reset|set|changed|updated)\s+)?to\b|is now\b|is\b|will be\b|(?:ist|lautet|est|es|luidt)\b`
)

var (
	prosePasswordNames = []string{"password", "passcode", "passphrase", "passwort", "kennwort", "mot de passe", "contraseña", "senha", "palavra-passe", "wachtwoord"}
	proseTokenNames    = []string{"reset token", "access token", "api token", "verification token", "your token", "api key", "access key", "secret key"}

	// descriptionPattern matches the text between a name and its value in a sentence.
	descriptionPattern = compileLazily(`^` + paddingExpression + `(?:` + qualifierExpression + paddingExpression + `)??` +
		`(?:(?:\b(?:` + verbExpression + `)|[éè])` + paddingExpression + `:?|:\B|:[\s<])` + paddingExpression)
	// cellGapPattern matches the text between two table cells, or between a label and the line below it.
	cellGapPattern = regexp.MustCompile(`^[ *]*(?:[\t\r\n|]|  |</t[dh]>)(?:[\s|*]|<[^<>]*>)*`)
)

// findProseCredentials finds the passwords and tokens that a sentence or a table names. The spans may overlap.
func findProseCredentials(text string) (found []span) {
	if !containsAny(text, []string{"assw", "assc", "assp", "ASS", "oken", "OKEN", " key", " Key", " KEY", "ennwort", " passe", "-passe", "ontraseña", "enha", "achtwoord"}) {
		return nil
	}
	lower := toLowerASCII(text)
	for _, name := range slices.Concat(prosePasswordNames, proseTokenNames) {
		label, tableEnd := "token", 0
		if slices.Contains(prosePasswordNames, name) {
			label = "password"
		}
		for start := range findOccurrences(lower, name) {
			end := start + len(name)
			// A name inside a path or an address does not identify a credential.
			if end == len(text) || isAlnum(text[end]) || start > 0 && text[start-1] == '/' {
				continue
			}
			if start >= tableEnd {
				found, tableEnd = appendColumnCredentials(found, text, start, label)
			}
			if s := matchProseValue(text, lower[end:min(len(lower), end+maxDescriptionBytes)], end); s.label != "" {
				found = append(found, span{s.start, s.end, label})
			}
		}
	}
	return found
}

// matchProseValue finds the value of the name that ends at text[nameEnd]. following is the text after it, in lower case.
func matchProseValue(text, following string, nameEnd int) span {
	description := descriptionPattern().FindString(following)
	gap := description
	if gap == "" {
		gap = cellGapPattern.FindString(following)
	}
	start := nameEnd + len(gap)
	if gap == "" || start == len(text) {
		return span{}
	}
	if strings.IndexByte("\"'`", text[start]) >= 0 {
		start++
	}
	s := span{start, findValueEnd(text, start, passwordDelimiters), "password"}
	value := text[s.start:s.end]
	if len(value) < minProseValueLength || isReference(value) || isAddress(value) {
		return span{}
	}
	// After "is:", even a word is the value if it ends its line.
	isAnnounced := containsAny(description, []string{"is:", "to:", "ist:", "lautet:", "est:", "est :", "es:", "é:", "è:", "luidt:"}) && (s.end == len(text) || strings.IndexByte("\r\n<", text[s.end]) >= 0)
	isMixed := hasDigit(value) && strings.ContainsFunc(value, func(r rune) bool { return r < foldedNonASCII && isLetter(byte(r)) })
	if isAnnounced || isMixed && !strings.ContainsAny(value, "(=") || description != "" && !strings.ContainsAny(value, "(_") && matchPassword(text, start, false, false).label != "" {
		return s
	}
	return span{}
}

func isAddress(value string) bool {
	_, domain, _ := strings.Cut(value, "@")
	dot := strings.LastIndexByte(domain, '.')
	return dot > 0 && dot < len(domain)-2 && isWord([]byte(domain[dot+1:]))
}

// appendColumnCredentials appends the cells below the table heading that contains text[nameStart], and returns the end of the rows read.
func appendColumnCredentials(found []span, text string, nameStart int, label string) ([]span, int) {
	from := max(0, nameStart-maxDescriptionBytes)
	before := text[from+strings.LastIndexByte(text[from:nameStart], '\n')+1 : nameStart]
	after, _, hasRows := strings.Cut(text[nameStart:min(len(text), nameStart+maxDescriptionBytes)], "\n")
	separator := "\t"
	if strings.Contains(before+after, "|") {
		separator = "|"
	}
	column, separatorCount := strings.Count(before, separator), strings.Count(before+after, separator)
	offset := nameStart + len(after) + 1
	// A row with a digit is a data row, and indented code has no heading.
	if !hasRows || separatorCount == 0 || hasDigit(before+after) || strings.HasPrefix(before+after, "\t") {
		return found, nameStart
	}
	for rowCount := 0; rowCount < maxTableRows && offset < len(text); rowCount++ {
		row := text[offset:indexByteFrom(text, offset, '\n')]
		if strings.Count(row, separator) != separatorCount {
			break
		}
		cells := strings.SplitN(row, separator, column+2)
		value := strings.TrimSpace(cells[column])
		if len(value) >= minProseValueLength && cutAtDelimiter(value, passwordDelimiters) == value && matchPassword(value, 0, false, false).label != "" && !isAddress(value) {
			start := offset + len(strings.Join(cells[:column+1], separator)) - len(cells[column]) + strings.Index(cells[column], value)
			found = append(found, span{start, start + len(value), label})
		}
		offset += len(row) + 1
	}
	return found, offset
}
