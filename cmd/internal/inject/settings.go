package inject

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	"github.com/outseal/outseal/cmd/internal/netinit"
)

// Annotations of a pod.
const (
	// settingsAnnotation stores the settings, so that a repeated injection needs no flags.
	settingsAnnotation = "outseal/settings"
	skipAnnotation     = "outseal/skip"
)

// Settings are the injection options that cannot be derived from a manifest.
type Settings struct {
	Image     string `json:"image,omitempty" placeholder:"IMAGE" help:"Outseal's image (default: outseal:VERSION)."`
	Secret    string `json:"secret,omitempty" placeholder:"NAME" help:"Secret with OUTSEAL_UPSTREAM and other variables, also mounted at /etc/outseal/secrets (default: outseal)."`
	ConfigMap string `json:"configMap,omitempty" placeholder:"NAME" help:"ConfigMap with config.yaml and the policy file that it names."`
	Claim     string `json:"claim,omitempty" placeholder:"NAME" help:"PersistentVolumeClaim for the ledger and queue of a single pod. A StatefulSet needs none."`
	Ephemeral bool   `json:"ephemeral,omitempty" help:"Accept that the ledger and all held or queued mail are lost with the pod."`

	Resolver []netinit.Network     `json:"resolver,omitempty" placeholder:"ADDR[/BITS]" help:"Name server that the agent may ask (default: the pod's)."`
	Allow    []netinit.Destination `json:"allow,omitempty" placeholder:"ADDR[/BITS]:PORT" help:"TCP destination that the agent reaches directly, unread and unrecorded, such as a database."`
}

var objectNamePattern = regexp.MustCompile(`^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$`)

// CheckValues checks the settings independently of any manifest.
func (s Settings) CheckValues() error {
	if s.Claim != "" && s.Ephemeral {
		return errors.New("give --claim or --ephemeral, not both")
	}
	for _, name := range []string{s.Secret, s.ConfigMap, s.Claim} {
		if len(name) > 253 || !objectNamePattern.MatchString(name) {
			return fmt.Errorf("%q is not a Kubernetes name, which has lower-case letters, digits, dashes and dots", name)
		}
	}
	return nil
}

// withDefaults fills the unset fields of s from the settings of a previous injection.
func (s Settings) withDefaults(previous Settings) Settings {
	s.Image, s.Secret, s.ConfigMap = cmp.Or(s.Image, previous.Image), cmp.Or(s.Secret, previous.Secret), cmp.Or(s.ConfigMap, previous.ConfigMap)
	if s.Claim == "" && !s.Ephemeral {
		s.Claim, s.Ephemeral = previous.Claim, previous.Ephemeral
	}
	if len(s.Resolver) == 0 {
		s.Resolver = previous.Resolver
	}
	if len(s.Allow) == 0 {
		s.Allow = previous.Allow
	}
	return s
}

func (s Settings) secretName() string { return cmp.Or(s.Secret, "outseal") }
