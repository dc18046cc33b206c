package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outseal/outseal/ledger/anchor"
)

// Evidence holds the anchor, archive and retention settings.
type Evidence struct {
	Anchor         []string      `yaml:"anchor" placeholder:"PLACE" help:"Also keep checkpoints in this directory, or in s3://BUCKET/PREFIX with Object Lock."`
	Witness        []string      `yaml:"witness" placeholder:"'URL KEY'" help:"Have this C2SP witness cosign checkpoints."`
	Archive        string        `yaml:"archive" placeholder:"PLACE" help:"Keep records and content, with checkpoints, in this bucket or directory."`
	AnchorInterval time.Duration `yaml:"anchor_interval" default:"1m" help:"How often new records are anchored and archived."`
	LockDays       int           `yaml:"lock_days" default:"400" help:"Days for which nobody can delete what is put in a bucket."`
	VerifyInterval time.Duration `yaml:"verify_interval" default:"24h" help:"How often the server verifies its ledger. 0 is never."`
	RetainMailDays int           `yaml:"retain_mail_days" default:"400" help:"Days until mail and other content is erased. 0 is never."`
	// Model context is most of the stored data, and rarely needs long retention.
	RetainContextDays int `yaml:"retain_context_days" default:"90" help:"Days until model context is erased. 0 is never."`
}

const maxDurationDays = 100 * 365

// DaysToDuration converts n days to a duration.
func DaysToDuration(n int) time.Duration { return time.Duration(n) * 24 * time.Hour }

func (c *Config) checkEvidence() error {
	_, _, err := c.BuildAnchors()
	for key, days := range map[string]int{"lock_days": c.LockDays, "retain_mail_days": c.RetainMailDays, "retain_context_days": c.RetainContextDays} {
		if days < 0 || days > maxDurationDays {
			err = errors.Join(err, c.WrapSettingError(key, fmt.Errorf("%d is not between 0 and %d", days, maxDurationDays)))
		}
	}
	if c.AnchorInterval <= 0 {
		err = errors.Join(err, c.WrapSettingError("anchor_interval", errors.New("give a time such as 1m")))
	}
	if c.VerifyInterval < 0 {
		err = errors.Join(err, c.WrapSettingError("verify_interval", errors.New("give a time such as 24h, or 0 for never")))
	}
	return errors.Join(err, c.checkPositive("lock_days", c.LockDays))
}

// BuildAnchors returns the anchors and their locations. It does no I/O.
func (c *Config) BuildAnchors() (anchors []anchor.Anchor, targets anchor.Targets, err error) {
	add := func(key, location string, newAnchor func(anchor.Store) anchor.Anchor) error {
		store, err := anchor.OpenStore(resolveLocation(".", location), DaysToDuration(c.LockDays))
		// An archive also stores checkpoints, so an anchor at the same location is redundant.
		if err == nil && !slices.Contains(targets.Stores, store.Name()) {
			anchors, targets.Stores = append(anchors, newAnchor(store)), append(targets.Stores, store.Name())
		}
		return c.WrapSettingError(key, err)
	}
	if c.Archive != "" {
		err = add("archive", c.Archive, anchor.NewArchiveAnchor)
	}
	for _, location := range c.Anchor {
		err = errors.Join(err, add("anchor", location, anchor.NewCheckpointAnchor))
	}
	for _, text := range c.Witness {
		witness, witnessErr := anchor.OpenWitness(text)
		if err = errors.Join(err, c.WrapSettingError("witness", witnessErr)); witnessErr == nil {
			anchors, targets.WitnessKeys = append(anchors, witness), append(targets.WitnessKeys, strings.Fields(text)[1])
		}
	}
	return anchors, targets, err
}

// resolveLocations resolves relative archive and anchor directories against dir.
func (e *Evidence) resolveLocations(dir string) {
	e.Archive = resolveLocation(dir, e.Archive)
	for i, location := range e.Anchor {
		e.Anchor[i] = resolveLocation(dir, location)
	}
}

// resolveLocation resolves location against dir unless it is a URL.
func resolveLocation(dir, location string) string {
	location = strings.TrimSpace(location)
	if location == "" || strings.Contains(location, "://") {
		return location
	}
	return resolvePath(dir, location)
}
