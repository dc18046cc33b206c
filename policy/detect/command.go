package detect

import (
	"regexp"
	"slices"
	"strings"
)

const (
	// maxCommandBytes bounds the distance between a program's name and its option.
	maxCommandBytes = 512
	// MaxPreviousArguments is the number of arguments that MaskArgument reads.
	MaxPreviousArguments = 32
)

// passwordOption is an option whose value contains a password in the listed programs.
type passwordOption struct {
	programs, flags []string
	// separator precedes the password in the value, as in "user:password".
	separator string
	// isAttachedOnly is set if the next argument is never the value.
	isAttachedOnly bool
}

var (
	passwordOptions = []passwordOption{
		{programs: []string{"curl"}, flags: []string{"--user", "--proxy-user", "-u", "-U"}, separator: ":"},
		{programs: []string{"http", "https", "xh"}, flags: []string{"--auth", "-a"}, separator: ":"},
		{programs: []string{"mysql", "mysqldump", "mysqladmin", "mysqlimport", "mysqlsh", "mariadb", "mariadb-dump", "7z", "rar", "unrar"}, flags: []string{"-p"}, isAttachedOnly: true},
		{programs: []string{"sshpass", "login", "mongo", "mongosh", "mongodump", "mongorestore", "cqlsh"}, flags: []string{"-p"}},
		{programs: []string{"sqlcmd", "bcp", "zip", "unzip", "mosquitto_pub", "mosquitto_sub"}, flags: []string{"-P"}},
		{programs: []string{"redis-cli", "valkey-cli"}, flags: []string{"--pass", "-a"}},
		{programs: []string{"ldapsearch", "ldapadd", "ldapmodify", "ldapwhoami"}, flags: []string{"-w"}},
		{programs: []string{"smbclient", "rpcclient"}, flags: []string{"--user", "-U"}, separator: "%"},
		{programs: []string{"lftp"}, flags: []string{"-u"}, separator: ","},
		{programs: []string{"openssl"}, flags: []string{"-passin", "-passout", "-pass"}, separator: "pass:"},
		{programs: []string{"keytool"}, flags: []string{"-storepass", "-keypass"}},
	}
	// wordsAfterOptionName follow an option that a sentence or a usage message mentions.
	wordsAfterOptionName = []string{"flag", "option", "argument", "parameter", "and", "string", "PASSWORD"}
	commandLineJoiner    = strings.NewReplacer("\\\n", " ", "\\\r\n", " ", ",\n", " ", "&&", ";")
	portMappingPattern   = regexp.MustCompile(`^[\d.]+:[\d:]+`)
)

// MaskArgument masks the password in argument that the previous arguments of its command line identify.
func MaskArgument(previous []string, argument string) string {
	if len(previous) == 0 || !strings.HasPrefix(argument, "-") && !strings.HasPrefix(previous[len(previous)-1], "-") {
		return argument
	}
	var line strings.Builder
	for _, text := range previous[max(0, len(previous)-MaxPreviousArguments):] {
		line.WriteString(cutAtDelimiter(text[:min(len(text), 2*maxNameLength)], ";|&") + " ")
	}
	for _, s := range findCommandPasswords(line.String() + strings.ReplaceAll(argument, " ", "_")) {
		if s.start >= line.Len() {
			return argument[:s.start-line.Len()] + "[masked " + s.label + "]"
		}
	}
	return argument
}

// findCommandPasswords finds the passwords in command lines, also in those written as a list of strings.
func findCommandPasswords(text string) (found []span) {
	for i := indexByteFrom(text, 0, '-'); i < len(text); i = indexByteFrom(text, i+1, '-') {
		if i == 0 || strings.IndexByte(" \t\"'", text[i-1]) < 0 {
			continue
		}
		if s := matchOption(text, i); s.label != "" {
			found, i = append(found, s), s.end-1
		}
	}
	return found
}

// matchOption examines the option that starts at text[start].
func matchOption(text string, start int) span {
	name := cutAtDelimiter(text[start:min(len(text), start+maxNameLength)], "=\"'\\")
	if strings.HasPrefix(name, "--") && !strings.HasPrefix(name, "--no-") && !strings.HasPrefix(name, "--ask-") {
		isSuffix := func(suffix string) bool { return hasSuffixFold(strings.ReplaceAll(name, "-", ""), suffix) }
		if isPassword := slices.ContainsFunc(passwordNames, isSuffix); isPassword || slices.ContainsFunc(tokenNames, isSuffix) {
			s := passwordOption{}.matchValue(text, start+len(name))
			if value := text[s.start:s.end]; slices.Contains(wordsAfterOptionName, strings.TrimRight(value, ".")) || !isPassword && !isToken(value) {
				return span{}
			}
			return s
		}
	}
	// curl's options without a value can precede -u, as in -su.
	if bundled := strings.TrimLeft(name[1:], "sSfLkiIv"); bundled == "u" {
		start, name = start+len(name)-len("-u"), "-u"
	}
	for _, option := range passwordOptions {
		for _, flag := range option.flags {
			if name == flag || len(flag) == 2 && strings.HasPrefix(name, flag) {
				if s := option.matchValue(text, start+len(flag)); s.label != "" && hasProgram(text[:start], option.programs) {
					return s
				}
			}
		}
	}
	return span{}
}

// matchValue finds the password in the value of the option whose name ends at text[nameEnd].
func (o passwordOption) matchValue(text string, nameEnd int) span {
	rest := text[nameEnd:min(len(text), nameEnd+maxConnectionFieldBytes)]
	value := strings.TrimLeft(strings.TrimPrefix(rest, "="), " \t,\"'\\")
	gap := rest[:len(rest)-len(value)]
	if o.isAttachedOnly && strings.ContainsAny(gap, " \t,") || strings.HasPrefix(value, "-") || portMappingPattern.MatchString(value) && o.separator == "" {
		return span{}
	}
	if end := strings.IndexAny(value, "\"'\\\n"); end >= 0 && (strings.HasSuffix(gap, `"`) || strings.HasSuffix(gap, "'")) {
		value = value[:end]
	} else {
		value = cutAtDelimiter(value, "\"'\\`;|")
	}
	_, password, _ := strings.Cut(value, o.separator)
	if len(password) < 3 || isReference(password) || password[0] == '<' {
		return span{}
	}
	end := nameEnd + len(gap) + len(value)
	return span{end - len(password), end, "password"}
}

// hasProgram reports whether the command at the end of text names one of programs.
func hasProgram(text string, programs []string) bool {
	command := commandLineJoiner.Replace(text[max(0, len(text)-maxCommandBytes):])
	command = command[strings.LastIndexAny(command, "\n;|")+1:]
	for word := range strings.FieldsFuncSeq(command, func(r rune) bool { return r <= ' ' || strings.ContainsRune("/\"'`(\\", r) }) {
		if slices.Contains(programs, strings.TrimSuffix(word, ".exe")) {
			return true
		}
	}
	return false
}
