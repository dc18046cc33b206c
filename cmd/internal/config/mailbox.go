package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/mime"
)

// Mailbox holds the IMAP pass-through and bounce settings.
type Mailbox struct {
	IMAPUpstream     string   `yaml:"imap_upstream" name:"imap-upstream" placeholder:"URL" help:"The real mailbox: imaps://HOST or imap://HOST."`
	IMAPUser         string   `yaml:"imap_user" name:"imap-user" placeholder:"NAME" help:"Its user name, if not the upstream's."`
	IMAPPasswordFile Path     `yaml:"imap_password_file" name:"imap-password-file" type:"path" placeholder:"FILE" help:"File with its password, if not the upstream's."`
	MailboxAddress   string   `yaml:"mailbox" name:"mailbox" placeholder:"ADDR" help:"The agent's own address, and the only one that bounces go to."`
	MailboxAgents    []string `yaml:"mailbox_agents" placeholder:"NAME" help:"Which agents use this mailbox, when there are several."`
}

// MailAccount is an SMTP upstream and its optional mailbox.
type MailAccount struct {
	Name    string   `yaml:"name"`
	Agents  []string `yaml:"agents"`
	Senders []string `yaml:"senders"`

	URL          string  `yaml:"url"`
	User         string  `yaml:"user"`
	PasswordFile Path    `yaml:"password_file"`
	TokenFile    Path    `yaml:"token_file"`
	OAuth2       *OAuth2 `yaml:"oauth2"`

	IMAPUpstream     string `yaml:"imap_upstream"`
	IMAPUser         string `yaml:"imap_user"`
	IMAPPasswordFile Path   `yaml:"imap_password_file"`
	Mailbox          string `yaml:"mailbox"`
}

// ListMailAccounts returns the default account, which has no name, and then those of `upstreams`.
// The default's Agents are those that use its mailbox.
func (c *Config) ListMailAccounts() []MailAccount {
	first := MailAccount{
		Agents: c.MailboxAgents, URL: c.UpstreamURL, User: c.UpstreamUser,
		PasswordFile: c.UpstreamPasswordFile, TokenFile: c.UpstreamTokenFile, OAuth2: c.UpstreamOAuth2,
		IMAPUpstream: c.IMAPUpstream, IMAPUser: c.IMAPUser, IMAPPasswordFile: c.IMAPPasswordFile, Mailbox: c.MailboxAddress,
	}
	if names := c.listAgentNames(); len(first.Agents) == 0 && len(names) == 1 {
		first.Agents = names
	}
	return append([]MailAccount{first}, c.Upstreams...)
}

// FormatAccountKey returns the config key of field for the account at index n of ListMailAccounts.
func FormatAccountKey(n int, field string) string {
	switch {
	case n > 0:
		return fmt.Sprintf("upstreams[%d].%s", n-1, field)
	case field == "url":
		return "upstream"
	case field == "agents":
		return "mailbox_agents"
	case field == "mailbox" || strings.HasPrefix(field, "imap_"):
		return field
	}
	return "upstream_" + field
}

// HasMailbox reports whether the account has a mailbox for bounces.
func (a MailAccount) HasMailbox() bool { return a.IMAPUpstream != "" || a.Mailbox != "" }

// RoutePrefix distinguishes SMTP routes from API routes.
const RoutePrefix = "smtp:"

// SelectRoute returns the route of the first entry of `upstreams` that matches agent and from, or "" for the default.
func (c *Config) SelectRoute(agent string, from mime.Address) string {
	matchesSender := func(pattern string) bool {
		key := mime.Address(strings.TrimSpace(pattern)).Key()
		return key == from.Key() || key == "*@"+from.Domain()
	}
	for _, a := range c.Upstreams {
		if (len(a.Agents) == 0 || slices.Contains(a.Agents, agent)) && (len(a.Senders) == 0 || slices.ContainsFunc(a.Senders, matchesSender)) {
			return RoutePrefix + a.Name
		}
	}
	return ""
}

func (c *Config) listAgentNames() []string {
	if len(c.Agents) == 0 {
		return []string{egress.DefaultAgent}
	}
	var names []string
	for _, account := range c.Agents {
		names = append(names, account.Name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (c *Config) checkMailbox() (err error) {
	names, hasMailbox, hasIMAP := map[string]bool{}, map[string]bool{}, false
	for n, a := range c.ListMailAccounts() {
		addError := func(field string, entryErr error) {
			err = errors.Join(err, c.WrapSettingError(FormatAccountKey(n, field), entryErr))
		}
		if n > 0 {
			addError("name", egress.ValidateName(a.Name))
			if names[a.Name] {
				addError("name", fmt.Errorf("another upstream is called %s", a.Name))
			}
			names[a.Name] = true
			if len(a.Agents)+len(a.Senders) == 0 {
				addError("name", errors.New("give agents or senders, to say which mail goes this way"))
			}
		}
		a.validate(addError)
		hasIMAP = hasIMAP || a.IMAPUpstream != ""
		for _, agent := range a.Agents {
			if !slices.Contains(c.listAgentNames(), agent) {
				addError("agents", fmt.Errorf("agent %q is not one of %s", agent, strings.Join(c.listAgentNames(), ", ")))
			} else if a.HasMailbox() && hasMailbox[agent] {
				addError("agents", fmt.Errorf("agent %s already has a mailbox", agent))
			}
			hasMailbox[agent] = hasMailbox[agent] || a.HasMailbox()
		}
	}
	if !hasIMAP && !IsListenerDisabled(c.IMAP) {
		err = errors.Join(err, c.WrapSettingError("imap", errors.New("there is no mailbox to pass agents through to\nhint: give --imap-upstream imaps://HOST")))
	}
	return err
}

func (a MailAccount) validate(addError func(field string, entryErr error)) {
	for _, address := range a.Senders {
		_, err := mime.ParseAddress(strings.TrimSpace(address))
		addError("senders", err)
	}
	if a.Mailbox != "" {
		_, err := mime.ParseAddress(strings.TrimSpace(a.Mailbox))
		addError("mailbox", err)
	}
	if a.HasMailbox() && len(a.Agents) == 0 {
		addError("agents", errors.New("list the agents that may use this mailbox"))
	}
	if a.TokenFile != "" && a.OAuth2 != nil || a.PasswordFile != "" && (a.TokenFile != "" || a.OAuth2 != nil) {
		addError("url", errors.New("give only one of a password, a token file and oauth2"))
	}
	if a.OAuth2 != nil && !a.OAuth2.isComplete() {
		addError("oauth2", errors.New("oauth2 needs "+oauth2RequiredFields))
	}
}
