package config

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Notify holds the webhook and notification settings.
type Notify struct {
	NotifyEmail     string        `yaml:"notify_email" placeholder:"ADDR" help:"Mail this person about new holds and alerts."`
	NotifyFrom      string        `yaml:"notify_from" placeholder:"ADDR" help:"Sender of that mail (default: the upstream's user if that is an address, else the person)."`
	NotifySlackFile Path          `yaml:"notify_slack_file" type:"path" placeholder:"FILE" help:"File with the URL of a Slack incoming webhook to tell the same."`
	NotifyInterval  time.Duration `yaml:"notify_interval" default:"1m" help:"Least time between two such notices."`

	Webhooks []Webhook `yaml:"webhooks" kong:"-"`
}

// Webhook is an HTTP endpoint that receives events.
type Webhook struct {
	URL        string   `yaml:"url"`
	SecretFile Path     `yaml:"secret_file"`
	Events     []string `yaml:"events"`
}

func (c *Config) checkNotify() error {
	c.NotifyEmail = strings.TrimSpace(c.NotifyEmail)
	if c.NotifyEmail != "" && strings.EqualFold(c.NotifyEmail, c.UpstreamUser) {
		return c.WrapSettingError("notify_email", errors.New("this is the agent's own mailbox, so the agent would read each notice and could answer it"))
	}
	urls := map[string]bool{}
	for i, hook := range c.Webhooks {
		switch key := fmt.Sprintf("webhooks[%d]", i); {
		case hook.SecretFile == "":
			return c.WrapSettingError(key, errors.New("secret_file is needed; `openssl rand -base64 32` makes a secret"))
		case urls[hook.URL]:
			return c.WrapSettingError(key+".url", errors.New("this URL is listed twice; give one entry all its events"))
		}
		urls[hook.URL] = true
	}
	return nil
}
