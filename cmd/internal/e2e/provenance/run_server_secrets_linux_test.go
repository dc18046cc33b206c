package provenance

import (
	"os"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestRunProtectsActiveServerConfig(t *testing.T) {
	t.Parallel()
	password := testenv.WriteTempFile(t, "password", "file-secret")
	settings := testenv.WriteTempFile(t, "outseal.yaml", "credentials:\n- {host: a.example.com, header: {secret: {env: PROVIDER_KEY}}}\n"+
		"- {host: b.example.com, header: {secret: {file: "+password+"}}}\n")
	s := testenv.NewServer(t, testenv.DefaultPolicy, "--config", settings)
	s.Env = []string{"PROVIDER_KEY=provider-secret"}
	s.Start()
	output := runAgentScript(s, "env; cat "+password+"; echo changed >> "+s.PolicyFile+"; echo changed >> "+settings)
	testenv.AssertContains(t, output, "OUTSEAL_RUN=")
	if strings.Contains(output, "file-secret") || strings.Contains(output, "provider-secret") {
		t.Error("the agent read a secret")
	}
	for _, path := range []string{s.PolicyFile, settings} {
		if content, err := os.ReadFile(path); err != nil || strings.Contains(string(content), "changed") {
			t.Errorf("%s: %q, %v", path, content, err)
		}
	}
	if output := runAgentScript(s, "env", "--no-sandbox"); !strings.Contains(output, "OUTSEAL_RUN=") || strings.Contains(output, "provider-secret") {
		t.Error("PROVIDER_KEY was not removed with --no-sandbox")
	}
}
