package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/policy/strictyaml"
)

// HubDatabase identifies a fleet's database. Every `outseal hub` subcommand has this setting.
type HubDatabase struct {
	Database string `required:"" placeholder:"URL" help:"PostgreSQL, as postgres://USER@HOST/NAME. PGPASSWORD or PGPASSFILE can give the password."`
}

// HubServer holds the settings of `outseal hub serve`.
type HubServer struct {
	HubDatabase `embed:""`

	Listen         string `default:"127.0.0.1:7080" placeholder:"ADDR" help:"Where sidecars and people reach the hub (default: ${default})."`
	TLSCert        Path   `name:"tls-cert" type:"path" placeholder:"FILE" help:"Serve HTTPS with this certificate. Without one, put a proxy in front that does."`
	TLSKey         Path   `name:"tls-key" type:"path" placeholder:"FILE" help:"Key of that certificate."`
	MaxConnections int    `default:"20000" help:"Most connections open. A sidecar keeps two or three."`
	Archive        string `placeholder:"PLACE" help:"The sidecars' --archive, to read mail from once its sidecar is gone."`
	LogFormat      string `default:"text" placeholder:"text|json" help:"Format of the log on standard error."`

	StaleAfter      time.Duration `default:"5m" help:"How long a sidecar may be silent."`
	LimitRecipients int           `placeholder:"N" help:"Pause an agent on every sidecar once it has more recipients than this within the window."`
	LimitWindow     time.Duration `default:"5m" help:"That window."`

	Console       `embed:"" group:"Console"`
	OperatorsFile Path `name:"operators" type:"path" placeholder:"FILE" group:"Console" help:"File with the operators: list for the operator API."`
}

// Load checks the settings, and returns those that a hub has in common with a sidecar.
func (h *HubServer) Load(parsed *kong.Context) (*Config, error) {
	c := Default()
	c.sources.overrides = findOverrides(parsed)
	c.Console, c.LogFormat, c.MaxConnections, c.TLSCert, c.TLSKey = h.Console, h.LogFormat, h.MaxConnections, h.TLSCert, h.TLSKey
	if err := h.loadOperators(c); err != nil {
		return nil, err
	}
	var err error
	if h.Archive != "" {
		var store anchor.Store
		if store, err = anchor.OpenStore(resolveLocation(".", h.Archive), 0); err == nil {
			h.Archive = store.Name()
		}
	}
	require := func(ok bool, key, expected string) error {
		if ok {
			return nil
		}
		return c.WrapSettingError(key, fmt.Errorf("give %s", expected))
	}
	return c, errors.Join(
		c.WrapSettingError("archive", err), c.checkConsole(), c.checkOneOf("log_format", &c.LogFormat, "text", "json"),
		c.checkPositive("max_connections", c.MaxConnections), c.checkBothOrNeither("tls_cert", c.TLSCert, "tls_key", c.TLSKey),
		require(h.StaleAfter >= time.Second, "stale_after", "a time such as 5m"),
		require(h.LimitRecipients >= 0, "limit_recipients", "a positive number, or 0 for no limit"),
		require(h.LimitWindow >= time.Second && h.LimitWindow <= time.Hour, "limit_window", "a time from 1s to 1h"),
	)
}

func (h *HubServer) loadOperators(c *Config) error {
	if h.OperatorsFile == "" {
		return nil
	}
	source, err := os.ReadFile(string(h.OperatorsFile))
	if err != nil {
		return c.WrapSettingError("operators", err)
	}
	var file struct {
		Operators []userauth.Operator `yaml:"operators"`
	}
	if err := strictyaml.Decode(string(h.OperatorsFile), source, &file); err != nil {
		return err
	}
	c.Operators = file.Operators
	operatorsConfig := Config{File: h.OperatorsFile, Console: c.Console, sources: settingSources{fileContent: source}}
	return operatorsConfig.checkOperators()
}

// Fleet holds the hub uplink settings.
type Fleet struct {
	Hub          string `yaml:"hub" placeholder:"URL" help:"Ship records to this fleet hub, and take its decisions."`
	HubTokenFile Path   `yaml:"hub_token_file" type:"path" placeholder:"FILE" help:"File with a token from 'outseal hub enroll'."`
	HubCA        Path   `yaml:"hub_ca" secret:"false" name:"hub-ca" type:"path" placeholder:"FILE" help:"Trust only these certificates for the hub."`
}

func (c *Config) checkFleet() error {
	c.Hub = strings.TrimRight(strings.TrimSpace(c.Hub), "/")
	if err := c.checkBothOrNeither("hub", Path(c.Hub), "hub_token_file", c.HubTokenFile); err != nil || c.Hub == "" {
		return err
	}
	switch u, err := url.Parse(c.Hub); {
	case err != nil || u.Hostname() == "" || u.User != nil || u.RawQuery+u.Fragment != "":
		return c.WrapSettingError("hub", errors.New("give a URL such as https://hub.example.com"))
	case !isHTTPSOrLoopback(u):
		return c.WrapSettingError("hub", errors.New("the URL must be https, unless the host is loopback"))
	}
	return nil
}
