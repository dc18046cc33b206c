package deploy

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

// TestServiceFilesStartTheServer runs each service file's command line with temporary directories.
func TestServiceFilesStartTheServer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testenv.RunOutseal(t, "init", "--offline", "--dir", dir, "--preset", "generic", "--address", testenv.AgentAddress, "--upstream", "smtp://localhost", "--no-smtp-login").RequireSuccess()
	for file, pattern := range map[string]string{"outseal.service": `ExecStart=\S+ serve (.*)`, "compose.yaml": `command: \[serve, (.*)\]`} {
		text, err := os.ReadFile("../../../../configs/" + file)
		testenv.RequireNoError(t, err)
		s := testenv.NewServer(t, testenv.DefaultPolicy)
		line := strings.NewReplacer(",", "", "/etc/outseal", dir, "/var/lib/outseal", s.DataDirectory).Replace(string(regexp.MustCompile(pattern).FindSubmatch(text)[1]))
		s.Args = append(strings.Fields(line), "--smtps", "127.0.0.1:0")
		s.Start()
		s.RunSendmail("", "From: "+testenv.AgentAddress+"\n\nHello.\n", testenv.InternalRecipient).RequireSuccess()
	}
}
