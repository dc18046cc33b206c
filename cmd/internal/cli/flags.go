package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/cmd/internal/control"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/mime"
)

// dataFlags selects a data directory, directly or through the config file.
type dataFlags struct {
	config.Location `embed:""`
	config          *config.Config
}

// AfterApply reads the config file once the command line is parsed.
func (d *dataFlags) AfterApply(parsed *kong.Context) (err error) {
	d.config, err = d.Load(parsed)
	return err
}

func (d *dataFlags) dataDirectory() string { return string(d.config.Data) }

func (d *dataFlags) newClient() control.Client { return control.Client{Dir: d.dataDirectory()} }

// targetFlags selects where a command runs, so that a local command and its hub form are one generic type.
type targetFlags interface {
	withService(e *commandEnv, run func(admin.Executor) error) error
}

func (d dataFlags) withService(e *commandEnv, run func(admin.Executor) error) error {
	// Kong calls no hook on a field of an unexported embedded struct.
	if d.config == nil {
		if err := d.AfterApply(e.parseContext); err != nil {
			return err
		}
	}
	return run(d.newClient())
}

type jsonFlag struct {
	JSON bool `name:"json" help:"Print JSON, one object per line."`
}

// timeFlag parses a relative duration, a date or a timestamp.
type timeFlag struct{ time.Time }

func (f *timeFlag) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	if days, ok := strings.CutSuffix(strings.ToLower(s), "d"); ok {
		if n, err := strconv.Atoi(days); err == nil {
			f.Time = time.Now().AddDate(0, 0, -n)
			return nil
		}
	}
	if ago, err := time.ParseDuration(strings.ToLower(s)); err == nil {
		f.Time = time.Now().Add(-ago)
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.ToUpper(strings.Replace(s, " ", "T", 1)), time.Local); err == nil {
			f.Time = t
			return nil
		}
	}
	return fmt.Errorf("%q is not a time such as 90m, 7d, 2026-03-01 or 2026-03-01T09:30:00Z", s)
}

func parseAddressFlag(flag, text string) (mime.Address, error) {
	address, err := mime.ParseAddress(strings.Trim(text, "<> \t"))
	if err != nil {
		return "", newUsageError("%s: %w", flag, err)
	}
	return address, nil
}
