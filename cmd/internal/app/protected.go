package app

import (
	"path/filepath"
	"strings"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/egress/admin"
)

// ListProtectedResources returns the files and variables of c that an agent must not read or change.
func ListProtectedResources(c *config.Config) (resources admin.ProtectedResources) {
	hidden := []config.Path{c.Data}
	for _, secret := range c.ListSecrets() {
		hidden = append(hidden, secret.File)
		if secret.Env != "" {
			resources.EnvVarNames = append(resources.EnvVarNames, secret.Env)
		}
	}
	// Certificates are public, but they determine which peers receive the secrets.
	readOnly := []config.Path{c.File, c.Policy, c.UpstreamCA, c.HubCA, c.CACert, c.TLSCert}
	// An archive contains mail, and an anchor only checkpoints.
	hidden = append(hidden, listLocalStoreDirectories(c.Archive)...)
	readOnly = append(readOnly, listLocalStoreDirectories(c.Anchor...)...)
	resources.HiddenPaths, resources.ReadOnlyPaths = listAbsolutePaths(hidden), listAbsolutePaths(readOnly)
	return resources
}

func listLocalStoreDirectories(locations ...string) (directories []config.Path) {
	for _, location := range locations {
		if !strings.Contains(location, "://") {
			directories = append(directories, config.Path(location))
		}
	}
	return directories
}

func listAbsolutePaths(paths []config.Path) (absolutePaths []string) {
	for _, path := range paths {
		if absolute, err := filepath.Abs(string(path)); err == nil && path != "" {
			absolutePaths = append(absolutePaths, absolute)
		}
	}
	return absolutePaths
}
