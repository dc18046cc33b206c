package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/proxy/agentauth"
)

// Console holds the console settings.
type Console struct {
	ConsoleURL     string `yaml:"console_url" name:"console-url" placeholder:"URL" help:"Where people reach the console, if not on localhost: https://outseal.example.com."`
	RequirePasskey bool   `yaml:"require_passkey" help:"Refuse approvals in the console and operator API that no passkey signed."`

	OIDCIssuer           string   `yaml:"oidc_issuer" name:"oidc-issuer" placeholder:"URL" help:"OpenID Connect provider for single sign-on."`
	OIDCClientID         string   `yaml:"oidc_client_id" name:"oidc-client-id" placeholder:"ID" help:"Outseal's client id there."`
	OIDCClientSecretFile Path     `yaml:"oidc_client_secret_file" name:"oidc-client-secret-file" type:"path" placeholder:"FILE" help:"File with its client secret, if it has one."`
	OIDCGroupsClaim      string   `yaml:"oidc_groups_claim" name:"oidc-groups-claim" default:"groups" placeholder:"NAME" help:"ID token claim that lists groups (default: ${default})."`
	OIDCApprovers        []string `yaml:"oidc_approvers" name:"oidc-approvers" placeholder:"GROUP" help:"Groups whose members decide."`
	OIDCAuditors         []string `yaml:"oidc_auditors" name:"oidc-auditors" placeholder:"GROUP" help:"Groups whose members read."`
	OIDCAdmins           []string `yaml:"oidc_admins" name:"oidc-admins" placeholder:"GROUP" help:"Groups whose members do both, and configure."`

	Operators []userauth.Operator `yaml:"operators" kong:"-"`
}

func (c *Config) checkConsole() error {
	return errors.Join(c.WrapSettingError("console_url", c.normalizeConsoleURL()), c.checkOIDC(), c.checkOperators())
}

// normalizeConsoleURL converts ConsoleURL to the origin form that browsers send.
func (c *Config) normalizeConsoleURL() error {
	c.ConsoleURL = strings.ToLower(strings.TrimRight(strings.TrimSpace(c.ConsoleURL), "/"))
	if c.ConsoleURL == "" {
		return nil
	}
	u, err := url.Parse(c.ConsoleURL)
	if err != nil || u.Hostname() == "" || c.ConsoleURL != u.Scheme+"://"+u.Host {
		return errors.New("give only a scheme and a host, such as https://outseal.example.com")
	}
	if _, err := netip.ParseAddr(u.Hostname()); err == nil {
		return errors.New("passkeys need a host name, not an address")
	}
	if u.Scheme != "https" && (u.Scheme != "http" || u.Hostname() != "localhost") {
		return errors.New("the URL must be https, unless the host is localhost")
	}
	c.ConsoleURL = strings.TrimSuffix(c.ConsoleURL, map[string]string{"https": ":443", "http": ":80"}[u.Scheme])
	return nil
}

func (c *Config) checkOIDC() error {
	c.OIDCIssuer, c.OIDCClientID = strings.TrimSpace(c.OIDCIssuer), strings.TrimSpace(c.OIDCClientID)
	groups := slices.Concat(c.OIDCApprovers, c.OIDCAuditors, c.OIDCAdmins)
	if c.OIDCIssuer == "" && c.OIDCClientID == "" && len(groups) == 0 {
		return nil
	}
	issuer, err := url.Parse(c.OIDCIssuer)
	switch {
	case err != nil || !isHTTPSOrLoopback(issuer):
		return c.WrapSettingError("oidc_issuer", errors.New("single sign-on needs the provider's https URL"))
	case c.OIDCClientID == "":
		return c.WrapSettingError("oidc_issuer", errors.New("oidc_client_id is needed too"))
	case len(groups) == 0:
		return c.WrapSettingError("oidc_issuer", errors.New("nobody could sign in; name a group in oidc_approvers, oidc_auditors or oidc_admins"))
	}
	return nil
}

func isHTTPSOrLoopback(u *url.URL) bool {
	address, err := netip.ParseAddr(u.Hostname())
	loopback := u.Hostname() == "localhost" || err == nil && address.IsLoopback()
	return u.Scheme == "https" || u.Scheme == "http" && loopback
}

func (c *Config) checkOperators() error {
	accounts := slices.Concat(c.Agents, c.Integrations)
	for i, operator := range c.Operators {
		key := fmt.Sprintf("operators[%d]", i)
		if err := egress.ValidateName(operator.Name); err != nil {
			return c.WrapSettingError(key+".name", err)
		}
		if operator.Role == "" {
			return c.WrapSettingError(key, errors.New("give it a role: approver, auditor or admin"))
		}
		if operator.TokenSHA256.IsZero() || slices.ContainsFunc(accounts, func(a agentauth.Account) bool { return a.TokenSHA256 == operator.TokenSHA256 }) {
			return c.WrapSettingError(key+".token_sha256", errors.New("each operator needs a token of its own; `outseal token NAME --operator ROLE` makes one"))
		}
		accounts = append(accounts, agentauth.Account{TokenSHA256: operator.TokenSHA256})
	}
	return nil
}
