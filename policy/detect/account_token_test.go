package detect

import (
	"strings"
	"testing"
)

// accountTokenCases maps a text to the credential in it, or to "" if it must stay unchanged.
var accountTokenCases = map[string]string{
	"Open https://shop.example/reset/9f8e7d6c5b4a39281706f5e4 today":                   "9f8e7d6c5b4a39281706f5e4",
	"https://shop.example/verify?user=7&code=Zk3p9Q":                                   "Zk3p9Q",
	"https://shop.example/invite/0b9c1f52-7a3e-4c11-9d2e-5f6a7b8c9d0e":                 "5f6a7b8c9d0e",
	`<a href="https://click.example/c?upn=aGVsbG8gd29ybGQ0Mg">Reset your password</a>`: "aGVsbG8gd29ybGQ0Mg",
	"Your verification code is 482913.":                                                "482913",
	"482913 is your Shop login code":                                                   "482913",
	"<td>Password:</td><td><b>hunter2!x9</b></td>":                                     "hunter2!x9",
	"See https://docs.example/d/1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs/edit":                "",
	"https://help.example/articles/how-to-reset-your-2fa-authenticator":                "",
	"We sent a verification code. Order 482913 has shipped.":                           "",
	"Forgot your password: <a>click here</a>":                                          "",

	"Passwort zurücksetzen https://click.example/c/aGVsbG8gd29ybGQ0Mg":            "aGVsbG8gd29ybGQ0Mg",
	"Réinitialisez votre mot de passe https://click.example/c/aGVsbG8gd29ybGQ0Mg": "aGVsbG8gd29ybGQ0Mg",
	"Restablece tu contraseña https://click.example/c/aGVsbG8gd29ybGQ0Mg":         "aGVsbG8gd29ybGQ0Mg",
	"Redefina sua senha https://click.example/c/aGVsbG8gd29ybGQ0Mg":               "aGVsbG8gd29ybGQ0Mg",
	"Reimposta la password https://click.example/c/aGVsbG8gd29ybGQ0Mg":            "aGVsbG8gd29ybGQ0Mg",
	"Wachtwoord opnieuw instellen https://click.example/c/aGVsbG8gd29ybGQ0Mg":     "aGVsbG8gd29ybGQ0Mg",
	"Ihr Bestätigungscode lautet 482913":                                          "482913",
	"Votre code de vérification : 482913":                                         "482913",
	"482913 es tu código de verificación":                                         "482913",
	"Seu código de verificação é 482913":                                          "482913",
	"Il tuo codice di verifica è 482913":                                          "482913",
	"Je verificatiecode is 482913":                                                "482913",
	"Ihr neues Kennwort lautet Tulpe4821":                                         "Tulpe4821",
	"Votre mot de passe temporaire est : Tulpe4821":                               "Tulpe4821",
	"Tu contraseña es Tulpe4821":                                                  "Tulpe4821",
	"Sua senha é Tulpe4821":                                                       "Tulpe4821",
	"La tua password è Tulpe4821":                                                 "Tulpe4821",
	"Uw wachtwoord is Tulpe4821":                                                  "Tulpe4821",
	"Ihr Passwort ist abgelaufen.":                                                "",
	"Le mot de passe est incorrect.":                                              "",
	"Sua senha é inválida.":                                                       "",
}

func TestMaskAccountTokens(t *testing.T) {
	for text, credential := range accountTokenCases {
		masked := Mask(text)
		if credential == "" && masked != text || credential != "" && strings.Contains(masked, credential) {
			t.Errorf("%q became %q", text, masked)
		}
		if again := Mask(masked); again != masked {
			t.Errorf("masking %q again gives %q", masked, again)
		}
	}
}

func FuzzMaskAccountTokens(f *testing.F) {
	for text := range accountTokenCases {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const maxGrowthFactor = 10
		if masked := MaskAccountTokens(text, true); len(masked) > maxGrowthFactor*len(text) {
			t.Errorf("%q grew to %q", text, masked)
		}
	})
}
