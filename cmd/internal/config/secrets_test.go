package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func loadConfig(t *testing.T, directory, source string, args ...string) *Config {
	t.Helper()
	file := filepath.Join(directory, "outseal.yaml")
	if err := os.WriteFile(file, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	c := new(Config)
	parsed, err := kong.Must(c, HomePathMapper, kong.DefaultEnvars(EnvPrefix)).Parse(append(args, "--config", file))
	if err == nil {
		err = c.Load(parsed)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestListSecretsReturnsEverySource(t *testing.T) {
	directory := t.TempDir()
	for _, name := range strings.Fields("token refresh second imap dkim tls ca oidc slack hook hub") {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(name+"-value\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("OUTSEAL_UPSTREAM_PASSWORD", "from-variable")
	t.Setenv("PROVIDER_KEY", "provider-value")
	c := loadConfig(t, directory, `
upstream: smtp://user:in%40url@mail.example.com
upstream_token_file: token
upstream_oauth2: {token_url: "https://login.example.com", refresh_token: {file: refresh}}
upstreams: [{name: second, password_file: second, imap_password_file: imap}]
dkim: [{domain: example.com, key_file: dkim}]
tls_key: tls
ca_key: ca
credentials: [{host: api.example.com, header: {secret: {env: PROVIDER_KEY}}}]
oidc_client_secret_file: oidc
notify_slack_file: slack
webhooks: [{url: "https://hooks.example.com", secret_file: hook}]
hub_token_file: hub
policy: public
tls_cert: public
ca_cert: public
upstream_ca: public
hub_ca: public
publish_ca: public
anchor: [public]
`, "--upstream-proxy", "http://user:from-flag@proxy.example.com:3128")
	var actual []string
	for _, source := range c.ListSecrets() {
		value, err := source.Read()
		if err != nil {
			t.Errorf("%s: %v", source.Key, err)
		}
		actual = append(actual, fmt.Sprintf("%s|%s|%s|%s", source.Key, strings.TrimPrefix(string(source.File), directory+"/"), source.Env, value))
	}
	expected := strings.Fields(`
		upstream|outseal.yaml||in@url
		upstream_password||OUTSEAL_UPSTREAM_PASSWORD|from-variable
		upstream_token_file|token||token-value
		upstream_oauth2.refresh_token|refresh||refresh-value
		upstreams[0].password_file|second||second-value
		upstreams[0].imap_password_file|imap||imap-value
		dkim[0].key_file|dkim||dkim-value
		tls_key|tls||tls-value
		ca_key|ca||ca-value
		upstream_proxy|||from-flag
		credentials[0].header.secret||PROVIDER_KEY|provider-value
		oidc_client_secret_file|oidc||oidc-value
		notify_slack_file|slack||slack-value
		webhooks[0].secret_file|hook||hook-value
		hub_token_file|hub||hub-value`)
	if !slices.Equal(actual, expected) {
		t.Errorf("actual:\n%s\nexpected:\n%s", strings.Join(actual, "\n"), strings.Join(expected, "\n"))
	}
}

func TestListSecretsIncludesAWSSourcesForS3(t *testing.T) {
	t.Setenv("AWS_SECRET_ACCESS_KEY", "aws-value")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(t.TempDir(), "absent"))
	for _, source := range []string{"archive: s3://bucket/prefix", "anchor: [directory, s3://bucket]"} {
		values := map[string]string{}
		for _, secret := range loadConfig(t, t.TempDir(), source).ListSecrets() {
			value, err := secret.Read()
			if err != nil {
				t.Errorf("%s: %v", source, err)
			}
			values[secret.Env+string(secret.File)] = value
		}
		if _, found := values[os.Getenv("AWS_SHARED_CREDENTIALS_FILE")]; !found || values["AWS_SECRET_ACCESS_KEY"] != "aws-value" {
			t.Errorf("%s: the credentials file or AWS_SECRET_ACCESS_KEY is missing", source)
		}
	}
}

func TestNewSettingsAreSecretByDefault(t *testing.T) {
	settings := struct {
		File   Path              `yaml:"new_file"`
		APIKey string            `yaml:"new_api_key"`
		URLs   map[string]string `yaml:"urls"`
		Name   string            `yaml:"name"`
	}{"/file", "value", map[string]string{"first": "https://user:password@example.com"}, "public"}
	var actual []string
	for _, source := range Default().collectSecrets(reflect.ValueOf(settings), "") {
		actual = append(actual, source.Key)
	}
	if expected := []string{"new_file", "new_api_key", "urls.first"}; !slices.Equal(actual, expected) {
		t.Errorf("actual %v, expected %v", actual, expected)
	}
}
