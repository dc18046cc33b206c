package detect

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

const (
	connectionPasswordLabel = "connection-password"
	remotePasswordLabel     = "remote-password"
	// maxConnectionFieldBytes bounds the bytes read on each side of a password.
	maxConnectionFieldBytes = 256
)

var (
	// placeholderPattern matches variables, format verbs, redactions and the sample passwords of manuals.
	placeholderPattern = compileLazily(`^(?:[\[{<].*[\]}>]|\[masked.*|\{\{.*|[$#%][{(].*|\$[A-Z_][A-Z0-9_]*|\$[a-zA-Z_:]+|\$\d|%\w+%|%[sv]|[A-Z]+(?:_[A-Z]+)+|` +
		`(?:[xX*•.…#?_-]|%2[aA])+|.{0,3}\*{3,}.{0,3}|(?i:(?:my|your|the|db|database|user|admin|root|some|example|sample|test|dummy|secret|strong|here|` +
		`password|passwd|pass|pwd|pw|token|api|key|change|me|replace|redacted|hidden|masked|removed|filtered|placeholder|null|none|true|false|yes|no|foo|bar|[_-])+))$`)
	portPattern = regexp.MustCompile(`^\d{1,5}[/?#,;)|]`)

	// connectionKeywordPattern matches another field of a connection string, in lower case.
	connectionKeywordPattern = compileLazily(`(?:^|[^a-z0-9])(?:(?:pg)?(?:host|database)|server|data source|dbname|uid|user id|dsn)=(?:[^=]|$)`)
	databaseURLPattern       = compileLazily(`\b(?:jdbc|odbc|r2dbc):|(?:sql|postgres|mariadb|mongodb|redis|oracle|sqlserver|clickhouse|snowflake|amqp|databricks)[\w+]*://`)
	// connectionHostPattern and connectionUserPattern capture those fields of a connection string, in lower case.
	connectionHostPattern = compileLazily(`(?:(?:host|server|data source) ?= ?[\\"']*(?:tcp:)?|(?:sql|db|server|oracle|redis|clickhouse)://)([^\s;,"'\\]+)`)
	connectionUserPattern = compileLazily(`(?:user|username|uid|user id) ?= ?[\\"']*([^\s;,&"'\\]+)`)

	// expressionPattern matches an operator or bracket, or a name that is called, indexed or followed by a member.
	expressionPattern = compileLazily(`^(?:[(\[{=<>]|[$&*!]?[A-Za-z_]\w*(?:(?:\??\.|->|::)[A-Za-z_]\w*)*[(\[]|\$\w+->|[$&*]?[A-Za-z_]+(?:(?:\??\.|->|::)[A-Za-z_]+)+[,;)}]*$)`)
	argumentPattern   = compileLazily(`^[$@&*!]?[A-Za-z_][\w.]*(?:[,)}:].*)?$`)
	// interpolationPattern matches the concatenation or substitution of a variable.
	interpolationPattern = compileLazily(`^'|'[+.]|[$#]\{|\{\{|\$\(|^\$\w+->`)
	weakPasswordPattern  = compileLazily(`(?i)^(?:p[a@4][s$5]{2}(?:w[o0]rd)?|s[e3]cr[e3]t|(?:super|top)secret|hunter2|qwerty|letmein|tiger|guest|postgres|mysql|mongo|redis|` +
		`default|demo|dev|abc|xyz|12345(?:6|678|6789)?|1234?)$`)

	remotePasswordDetector = &Detector{labelsRemotePasswords: true}
)

// HasRemotePassword reports whether text has a URL or connection string with a password that is neither a placeholder
// nor a common example, for a host that is not loopback. FindSecrets reports such a password as uncertain.
func HasRemotePassword(text string) bool {
	return slices.ContainsFunc(remotePasswordDetector.findSecretSpans(text, 0), func(s span) bool { return s.label == remotePasswordLabel })
}

func isWeakPassword(password string) bool {
	stem := strings.TrimRight(password, "!")
	for _, suffix := range []string{"123456", "12345", "1234", "123", "1"} {
		if trimmed := strings.TrimSuffix(stem, suffix); trimmed != "" && trimmed != stem {
			stem = trimmed
			break
		}
	}
	return weakPasswordPattern().MatchString(stem) || weakPasswordPattern().MatchString(password) || placeholderPattern().MatchString(stem)
}

// isLoopback reports whether the host that starts text is a loopback or unspecified address.
func isLoopback(text string) bool {
	text = text[:min(len(text), maxConnectionFieldBytes)]
	host := cutAtDelimiter(text, ":/?#,;)\"'`\\<")
	if strings.HasPrefix(text, "[") {
		host = cutAtDelimiter(text[1:], "]")
	}
	host = strings.TrimSuffix(host, ".")
	address, err := netip.ParseAddr(host)
	return hasSuffixFold("."+host, ".localhost") || err == nil && (address.IsLoopback() || address.IsUnspecified())
}

// isArgumentName reports whether text ends with the name of a keyword argument or of a member.
func isArgumentName(text string) bool {
	text = strings.TrimRight(text[max(0, len(text)-maxConnectionFieldBytes):], " ")
	text = strings.TrimRightFunc(text, func(r rune) bool { return r == '_' || r < foldedNonASCII && isAlnum(byte(r)) })
	if strings.HasSuffix(text, "this.") || strings.HasSuffix(text, "self.") {
		return true
	}
	text = strings.TrimRight(text, " \t\r\n")
	return strings.HasSuffix(text, ",") || strings.HasSuffix(text, "(")
}

// isExpression reports whether an unquoted value is source code. The value of an argument may be a plain variable,
// unless it is as irregular as a generated password.
func isExpression(value string, isArgument bool) bool {
	name := cutAtDelimiter(value, "([,)")
	if hasDigit(name) && countClassChanges(name) > minClassChanges && !strings.Contains(name, ".") {
		return false
	}
	return expressionPattern().MatchString(value) || isArgument && argumentPattern().MatchString(value)
}

func isPlaceholder(password string) bool {
	return len(password) < 3 || placeholderPattern().MatchString(password)
}

func (d *Detector) findConnectionPasswords(found []span, text string) []span {
	for offset := 0; ; {
		index := strings.Index(text[offset:], "://")
		if index < 0 {
			break
		}
		offset += index + len("://")
		if s, ok := findURLPassword(text, offset); ok {
			if d != nil && d.labelsRemotePasswords && !isWeakPassword(text[s.start:s.end]) && !isLoopback(text[s.end+1:]) {
				s.label = remotePasswordLabel
			}
			found, offset = append(found, s), s.end
		}
	}
	for i := indexByteFrom(text, 0, '='); i < len(text); i = indexByteFrom(text, i+1, '=') {
		if s, ok := findKeywordPassword(text, i); ok {
			if d != nil && d.labelsRemotePasswords && isRemoteKeywordPassword(text, s) {
				s.label = remotePasswordLabel
			}
			found, i = append(found, s), s.end-1
		}
	}
	return found
}

// isRemoteKeywordPassword applies the conditions of HasRemotePassword to s, a result of findKeywordPassword.
func isRemoteKeywordPassword(text string, s span) bool {
	before := text[max(0, s.start-maxConnectionFieldBytes):s.start]
	after, _, _ := strings.Cut(text[s.end:min(len(text), s.end+maxConnectionFieldBytes)], "\n")
	line, password := strings.ToLower(before[strings.LastIndexByte(before, '\n')+1:]+" "+after), text[s.start:s.end]
	if user := connectionUserPattern().FindStringSubmatch(line); isWeakPassword(password) || user != nil && strings.EqualFold(user[1], password) {
		return false
	}
	hosts := connectionHostPattern().FindAllStringSubmatch(line, -1)
	return hosts == nil || slices.ContainsFunc(hosts, func(match []string) bool {
		// SQL Server's aliases for the local host, and libpq's socket directory, are local too.
		host := match[1]
		return !isLoopback(host) && !slices.Contains([]string{".", "(local)", "(localdb)", "::1"}, host) && host[0] != '/'
	})
}

func hasSuffixFold(text, suffix string) bool {
	return len(text) >= len(suffix) && strings.EqualFold(text[len(text)-len(suffix):], suffix)
}

// cutAtDelimiter returns text up to its first space, control character or byte of delimiters.
func cutAtDelimiter(text, delimiters string) string {
	for i := range len(text) {
		if text[i] <= ' ' || strings.IndexByte(delimiters, text[i]) >= 0 {
			return text[:i]
		}
	}
	return text
}

// findURLPassword examines the URL whose authority begins at text[start].
func findURLPassword(text string, start int) (span, bool) {
	rest := text[start:min(len(text), start+2*maxConnectionFieldBytes)]
	user := cutAtDelimiter(rest, ":/?#[\"")
	rest, hasColon := strings.CutPrefix(rest[len(user):], ":")
	if !hasColon || strings.HasPrefix(rest, "/") {
		return span{}, false
	}
	// Database clients accept delimiters in a password that browsers do not.
	delimiters := "\"\\`"
	if hasSuffixFold(text[:start], "http://") || hasSuffixFold(text[:start], "https://") {
		delimiters += "/?#"
	}
	rest = cutAtDelimiter(rest, delimiters)
	at := strings.IndexByte(rest, '@')
	if at < 0 || portPattern.MatchString(rest) {
		return span{}, false
	}
	at += strings.LastIndexByte(cutAtDelimiter(rest[at:], "/?,;'<>"), '@')
	password, host := rest[:at], rest[at+1:]
	if host == "" || strings.HasPrefix(host, "sha256:") || password == user || isPlaceholder(password) || interpolationPattern().MatchString(password) {
		return span{}, false
	}
	start += len(user) + 1
	return span{start, start + at, connectionPasswordLabel}, true
}

// findKeywordPassword examines the assignment whose equals sign is text[equals],
// as in libpq, ODBC, ADO.NET and JDBC connection strings.
func findKeywordPassword(text string, equals int) (span, bool) {
	name := strings.TrimSuffix(text[:equals], " ")
	if name == "" || name[len(name)-1]|0x20 != 'd' || !hasSuffixFold(name, "password") && !hasSuffixFold(name, "pwd") {
		return span{}, false
	}
	start := equals + 1
	if len(name) < equals && strings.HasPrefix(text[start:], " ") {
		start++
	}
	before := text[max(0, equals-maxConnectionFieldBytes):start]
	before = strings.ToLower(before[strings.LastIndexByte(before, '\n')+1:])
	rest, _, _ := strings.Cut(text[start:min(len(text), start+maxConnectionFieldBytes)], "\n")
	// In a query string, only the scheme distinguishes a database URL from a meeting link.
	link := before[strings.LastIndexAny(before, " \t\"'<")+1:]
	isQuery := strings.Contains(link, "?") && (strings.Contains(link, "://") || strings.Contains(link, "&"))
	if isQuery && !databaseURLPattern().MatchString(link) ||
		!databaseURLPattern().MatchString(before) && !connectionKeywordPattern().MatchString(before+strings.ToLower(rest)) {
		return span{}, false
	}
	delimiters := ";\"'\\`"
	if isQuery {
		delimiters += "&"
	}
	password := cutAtDelimiter(rest, delimiters)
	if isExpression(password, isArgumentName(name)) {
		return span{}, false
	}
	password = strings.TrimRight(password, ",)")
	if password == "" && rest != "" && (rest[0] == '"' || rest[0] == '\'') {
		// A quote that is followed by an operator or a space closes a string literal.
		if quoted, _, closed := strings.Cut(rest[1:], rest[:1]); closed && cutAtDelimiter(quoted, "+,.;)]\"'`\\") != "" {
			password, start = quoted, start+1
		}
	}
	isDirectory := hasSuffixFold(name, "pwd") && strings.HasPrefix(password, "/")
	if isDirectory || interpolationPattern().MatchString(password) || isPlaceholder(strings.TrimRight(password, ".,)")) || isPlaceholder(password) {
		return span{}, false
	}
	return span{start, start + len(password), connectionPasswordLabel}, true
}
