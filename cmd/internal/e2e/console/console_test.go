package console

import (
	"io/fs"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/proxy/agentauth"
)

// createLoginLink runs `outseal login`.
func createLoginLink(s *testenv.Server, args ...string) string {
	return strings.TrimSpace(s.RunCommand(append([]string{"login"}, args...)...).RequireSuccess())
}

func TestConsoleRejectsAgentsAndStoresNoSecret(t *testing.T) {
	t.Parallel()
	agentToken, agentDigest := agentauth.NewToken()
	operatorToken, operatorDigest := agentauth.NewToken()
	s := testenv.StartServer(t, "allow_hosts: [localhost, 127.0.0.1]", "--config", testenv.WriteTempFile(t, "outseal.yaml",
		"agents: [{name: bot, token_sha256: "+agentDigest.String()+"}]\noperators: [{name: ops, role: Auditor, token_sha256: "+operatorDigest.String()+"}]"))
	s.Token = agentToken
	s.SendMailExpectingStatus("held", testenv.BuildMail("sam@stranger.example", "Confidential", "Hello."), "sam@stranger.example")
	origin, link, _ := strings.Cut(createLoginLink(s, "ana"), "/login#")
	jar, err := cookiejar.New(nil)
	testenv.RequireNoError(t, err)
	person := &http.Client{Jar: jar}
	_, home, _ := testenv.FetchConsole(t, person, "POST", origin+"/login", "", "token="+link)

	proxied := &http.Client{Jar: jar, Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", User: url.UserPassword("bot", agentToken), Host: s.Addresses["http"]})}}
	for name, c := range map[string]struct {
		client         *http.Client
		address, token string
		expected       int
	}{
		"person":               {person, home.String(), "", http.StatusOK},
		"operator":             {http.DefaultClient, origin + "/v1/queue", operatorToken, http.StatusOK},
		"agent on a page":      {http.DefaultClient, home.String(), agentToken, http.StatusUnauthorized},
		"agent by address":     {http.DefaultClient, "http://" + s.Addresses["console"], agentToken, http.StatusUnauthorized},
		"agent on the API":     {http.DefaultClient, origin + "/v1/queue", agentToken, http.StatusUnauthorized},
		"session by the proxy": {proxied, home.String(), "", http.StatusForbidden},
	} {
		if status, _, body := testenv.FetchConsole(t, c.client, "GET", c.address, c.token, ""); status != c.expected || strings.Contains(body, "Confidential") != (status == http.StatusOK) {
			t.Errorf("%s got %d: %.300s", name, status, body)
		}
	}

	s.Stop()
	kept := s.Log.String()
	testenv.RequireNoError(t, filepath.WalkDir(s.DataDirectory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		kept += string(data)
		return err
	}))
	testenv.AssertContains(t, kept, "USER_SIGNED_IN")
	for _, secret := range []string{link, jar.Cookies(home)[0].Value, operatorToken} {
		if strings.Contains(kept, secret) {
			t.Errorf("%s was stored or logged", secret)
		}
	}
	s.RunCommand("login").AssertFailure(1, "no console is running")
}

func TestInvalidConsoleSettingsAreRejected(t *testing.T) {
	t.Parallel()
	for settings, expected := range map[string]string{
		"console_url: http://outseal.example":                       "must be https",
		"console_url: https://192.0.2.7":                            "need a host name",
		"console_url: https://corp.example/outseal":                 "only a scheme and a host",
		"oidc_issuer: https://id.example":                           "oidc_client_id is needed",
		"{oidc_issuer: 'https://id.example', oidc_client_id: seal}": "nobody could sign in",
		"operators: [{name: ops, role: owner}]":                     "not approver, auditor or admin",
		"operators: [{name: ops, role: admin}]":                     "a token of its own",
	} {
		testenv.RunOutseal(t, testenv.NewServer(t, "", "--config", testenv.WriteTempFile(t, "outseal.yaml", settings)).BuildServeArgs()...).AssertFailure(2, expected)
	}
}
