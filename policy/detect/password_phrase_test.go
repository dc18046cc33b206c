package detect_test

import (
	"strings"
	"testing"

	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy/detect"
)

func TestProsePasswordsAreMasked(t *testing.T) {
	const password = "Tq7mZp2x"
	for _, body := range []string{
		"Your temporary password is: X", "Your new password is:\nX", "Your password has been reset to X.", "Your reset token is X",
		"The password for the staging server is X", "Password for db.example: X", "We changed your password to \"X\"", "Password (temporary): X",
		"| User | Password |\n|---|---|\n| ann | X |", "Password    X",
		"<p>Your temporary password is: <b>X</b></p>", "<p>Your new <b>password</b> is:</p><p>X</p>", "<p>Your password is&nbsp;X</p>",
		"<table><tr><td>Password</td><td>X</td></tr></table>", "<table><tr><td><p>Temporary password</p></td><td><div>X</div></td></tr></table>",
		"<table><tr><th>User name</th><th>Password</th><th>Role</th></tr><tr><td>bob</td><td>X</td><td>admin</td></tr><tr><td>ann</td><td>X</td><td>user</td></tr></table>",
	} {
		body = strings.ReplaceAll(body, "X", password)
		header := "Content-Type: text/plain\r\n\r\n"
		if strings.HasPrefix(body, "<") {
			header = "Content-Type: text/html\r\n\r\n"
		}
		m, err := mime.Read([]byte(header + body))
		if err != nil {
			t.Fatal(err)
		}
		var stored string
		for _, text := range m.Texts {
			stored += detect.Mask(text.Content)
		}
		if strings.Contains(stored, password) || !strings.Contains(stored, "[masked ") {
			t.Errorf("%q is stored as %q", body, stored)
		}
	}
	if actual := detect.Mask("Your temporary password is: sunshine\nThanks"); strings.Contains(actual, "sunshine") {
		t.Errorf("Mask returned %q", actual)
	}
	for _, text := range []string{
		"Your password has been reset.", "The password for the server is stored in the vault.", "Your reset token is invalid",
		"Change your password\n2027-01-09", "Send the password to ann2@a.example", "Reset your password to continue",
	} {
		if actual := detect.Mask(text); actual != text {
			t.Errorf("Mask(%q) = %q", text, actual)
		}
	}
}
