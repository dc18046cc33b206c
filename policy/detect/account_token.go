package detect

import (
	"iter"
	"regexp"
	"slices"
	"strings"
)

// Account mail contains credentials with neither a known format nor a name: the token in a reset or sign-in link, and
// one-time codes. They are masked in stored data, and never cause a refusal.

const (
	minLinkTokenLength  = 16 // bytes of a path segment or query value
	minRandomRunLength  = 8  // consecutive letters and digits in a link token
	minNamedValueLength = 4
	maxCodeDistance     = 120 // bytes between a one-time code and its name
)

var (
	accountPhrases = []string{
		"reset your password", "reset password", "reset the password", "password reset", "new password", "set your password", "set a password",
		"reset link", "magic link", "sign-in link", "sign in link", "login link", "link to sign in", "link to log in",
		"verify your", "confirm your email", "confirm your account", "activate your account", "recover your account", "accept invit",
		"passwort zurück", "kennwort zurück", "zurücksetzen ihres passwort", "zurücksetzen deines passwort", "neues passwort", "neues kennwort", "anmeldelink", "adresse bestätigen", "konto aktivieren",
		"initialiser votre mot de passe", "initialisez votre mot de passe", "initialiser le mot de passe", "initialiser mon mot de passe",
		"initialisation de votre mot de passe", "initialisation du mot de passe", "nouveau mot de passe", "lien de connexion", "confirmez votre adresse", "activez votre compte",
		"restablecer contraseña", "restablecer la contraseña", "restablecer tu contraseña", "restablecer su contraseña", "restablece tu contraseña",
		"restablecimiento de contraseña", "nueva contraseña", "enlace de acceso", "verifica tu correo", "confirma tu correo", "activa tu cuenta",
		"redefinir senha", "redefinir sua senha", "redefinir a senha", "redefina sua senha", "redefinição de senha", "nova senha", "nova palavra-passe", "confirme seu e-mail", "ative sua conta",
		"reimposta la password", "reimposta password", "reimpostare la password", "reimposta la tua password", "reimpostare la tua password", "nuova password", "attiva il tuo account",
		"wachtwoord opnieuw", "wachtwoord reset", "wachtwoord herstel", "nieuw wachtwoord", "inloglink", "bevestig je e-mail", "bevestig uw e-mail", "activeer je account",
	}
	accountLinkWords = []string{
		"reset", "verif", "confirm", "magic", "login", "signin", "sign-in", "sign_in", "activat", "invit", "recover", "passw", "/auth/", "oobcode",
	}
	tokenParameters = []string{"code=", "otp=", "key=", "token=", "pin="}
	codeNames       = []string{
		"verification code", "security code", "login code", "sign-in code", "reset code", "one-time code", "authentication code", "one-time password",
		"bestätigungscode", "sicherheitscode", "verifizierungscode", "anmeldecode", "einmalcode", "einmalpasswort",
		"code de vérification", "code de sécurité", "code de connexion", "code à usage unique",
		"código de verificación", "código de seguridad", "código de inicio de sesión", "código de un solo uso",
		"código de verificação", "código de segurança", "código de acesso", "código de uso único",
		"codice di verifica", "codice di sicurezza", "codice di accesso", "codice monouso",
		"verificatiecode", "beveiligingscode", "inlogcode", "eenmalige code",
	}

	codeAfterNamePattern  = regexp.MustCompile(`^(?:<[^<>]*>|[^\d<\[.]){0,40}?\b(\d{3}[ -]\d{3}|\d{4,8})\b`)
	codeBeforeNamePattern = regexp.MustCompile(`\b(\d{4,8}) (?:is (?:your|je|uw)|ist (?:dein|ihr)|est (?:votre|ton)|es [ts]u|é (?:o )?seu|è il tuo) (?:\S+ ){0,3}$`)
)

// toLowerASCII preserves byte offsets, unlike strings.ToLower.
func toLowerASCII(text string) string {
	lower := []byte(text)
	for i, c := range lower {
		if isUpper(c) {
			lower[i] = c | 0x20
		}
	}
	return string(lower)
}

func containsAny(text string, substrings []string) bool {
	return slices.ContainsFunc(substrings, func(substring string) bool { return strings.Contains(text, substring) })
}

// DescribesAccountAction reports whether text asks its reader to reset a password, sign in or verify an account.
func DescribesAccountAction(text string) bool { return containsAny(toLowerASCII(text), accountPhrases) }

// MaskAccountTokens masks one-time codes and the tokens
// of account links. Every link counts as one if allLinks is set or text
// describes an account action, since a click tracker hides the real URL.
func MaskAccountTokens(text string, allLinks bool) string {
	if strings.Contains(text, "://") {
		allLinks = allLinks || DescribesAccountAction(text)
		text = maskSpans(text, func(text string) []span { return findLinkTokens(text, allLinks) })
	}
	if containsAny(text, []string{"ode", "ODE", "asswor", "ASSWOR", "ódigo", "odice", "ODICE"}) {
		text = maskSpans(text, findOneTimeCodes)
	}
	return text
}

func findLinkTokens(text string, allLinks bool) (found []span) {
	end := 0
	for separator := range findOccurrences(text, "://") {
		if separator < end { // inside the previous link
			continue
		}
		start := separator + len("://")
		end = findValueEnd(text, start, "\"'`<>[")
		link := toLowerASCII(text[start:end])
		hostLength := strings.IndexAny(link, "/?#")
		if hostLength < 0 || !allLinks && !containsAny(link, accountLinkWords) {
			continue
		}
		for i := hostLength; i < len(link); i++ {
			length := len(cutAtDelimiter(link[i:], `/?&#=;\()`))
			isNamed := length >= minNamedValueLength && slices.ContainsFunc(tokenParameters, func(name string) bool { return strings.HasSuffix(link[:i], name) })
			if s := (span{start + i, start + i + length, "token"}); isNamed || isOpaqueToken(text[s.start:s.end]) {
				found = append(found, s)
			}
			i += length
		}
	}
	return found
}

// isOpaqueToken distinguishes a token from a word or a slug such as "how-to-reset-2fa".
func isOpaqueToken(segment string) bool {
	if len(segment) < minLinkTokenLength {
		return false
	}
	for run := range strings.FieldsFuncSeq(segment, func(r rune) bool { return r >= foldedNonASCII || !isAlnum(byte(r)) }) {
		if len(run) >= minRandomRunLength && (hasDigit(run) || !isWord([]byte(run)) && looksRandom([]byte(run))) {
			return true
		}
	}
	return false
}

func findOccurrences(text, substring string) iter.Seq[int] {
	return func(yield func(int) bool) {
		for start := 0; ; start += len(substring) {
			offset := strings.Index(text[start:], substring)
			start += offset
			if offset < 0 || !yield(start) {
				return
			}
		}
	}
}

func findOneTimeCodes(text string) []span {
	lower := toLowerASCII(text)
	var codes []span
	for _, name := range codeNames {
		for start := range findOccurrences(lower, name) {
			before, after := max(0, start-maxCodeDistance), start+len(name)
			if match := codeBeforeNamePattern.FindStringSubmatchIndex(lower[before:start]); match != nil {
				codes = append(codes, span{before + match[2], before + match[3], "code"})
			} else if match := codeAfterNamePattern.FindStringSubmatchIndex(lower[after:min(after+maxCodeDistance, len(lower))]); match != nil {
				codes = append(codes, span{after + match[2], after + match[3], "code"})
			}
		}
	}
	return mergeSpans(codes)
}
