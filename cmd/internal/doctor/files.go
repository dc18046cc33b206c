package doctor

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/outseal/outseal/cmd/internal/config"
	"github.com/outseal/outseal/policy"
	"github.com/outseal/outseal/proxy/certs"
)

// CheckPolicy parses the policy file.
func CheckPolicy(_ context.Context, c *config.Config) []Finding {
	if c.Policy == "" {
		return []Finding{{"policy", StatusWarning, "there is no policy file, so every recipient counts as external", "list your internal_domains in a file, and give it with --policy"}}
	}
	source, err := os.ReadFile(string(c.Policy))
	if err == nil {
		_, err = policy.Parse(string(c.Policy), source)
	}
	return []Finding{newFinding("policy", "the policy is valid", err, "correct the policy file")}
}

func checkCertificates(_ context.Context, c *config.Config) (findings []Finding) {
	for _, pair := range [][2]config.Path{{c.TLSCert, c.TLSKey}, {c.CACert, c.CAKey}} {
		if pair[0] == "" {
			continue
		}
		if _, err := certs.LoadKeyPair(string(pair[0]), string(pair[1])); err != nil {
			findings = append(findings, newFinding("certificate", "", err, "give a PEM certificate and the key that belongs to it"))
		} else {
			findings = append(findings, checkCertificateExpiry(string(pair[0]), "renew it and restart Outseal")...)
		}
	}
	if c.CACert == "" {
		findings = append(findings, checkCertificateExpiry(filepath.Join(string(c.Data), "ca", "cert.pem"), "delete its folder, restart Outseal, and give agents the new `outseal ca`")...)
	}
	return findings
}

// checkCertificateExpiry checks the expiry date of the first certificate in path, if any.
func checkCertificateExpiry(path, fix string) []Finding {
	const warningPeriod = 30 * 24 * time.Hour
	data, _ := os.ReadFile(path)
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			continue
		}
		f := Finding{CheckName: "certificate", Status: StatusOK, Detail: fmt.Sprintf("%s is valid until %s", path, cert.NotAfter.Format(time.DateOnly))}
		if remaining := time.Until(cert.NotAfter); remaining < 0 {
			f.Status, f.Detail, f.SuggestedFix = StatusFailed, fmt.Sprintf("%s expired on %s", path, cert.NotAfter.Format(time.DateOnly)), fix
		} else if remaining < warningPeriod {
			f.Status, f.SuggestedFix = StatusWarning, fix
		}
		return []Finding{f}
	}
	return nil
}

func checkDisk(_ context.Context, c *config.Config) []Finding {
	dir := string(c.Data)
	usage, err := vfs.Default.GetDiskUsage(dir)
	for ; errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir); usage, err = vfs.Default.GetDiskUsage(dir) {
		dir = filepath.Dir(dir)
	}
	if err == nil {
		var probe *os.File
		if probe, err = os.CreateTemp(dir, ".doctor-"); err == nil {
			err = errors.Join(probe.Sync(), probe.Close(), os.Remove(probe.Name()))
		}
	}
	freeMB := usage.AvailBytes >> 20
	f := newFinding("disk", fmt.Sprintf("%d MB free for %s; mail stops below %d MB", freeMB, c.Data, c.ReserveMB), err, "run as the user who owns the data directory, or give another with --data")
	if reserve := uint64(c.ReserveMB); err == nil && freeMB < 2*reserve {
		f.Status, f.SuggestedFix = StatusWarning, "free some space, enlarge the volume, or keep content for less long"
		if freeMB < reserve {
			f.Status = StatusFailed
		}
	}
	return []Finding{f}
}

func checkPermissions(_ context.Context, c *config.Config) (findings []Finding) {
	keys, _ := filepath.Glob(filepath.Join(string(c.Data), "keys", "*"))
	paths := slices.Concat([]string{string(c.Data)}, keys, []string{filepath.Join(string(c.Data), "ca", "key.pem")})
	for _, secret := range c.ListSecrets() {
		// The platform often sets the mode of the config file and of the AWS credential files.
		if secret.File != c.File && secret.Key != "archive" && secret.Key != "anchor" {
			paths = append(paths, string(secret.File))
		}
	}
	for _, path := range paths {
		// Kubernetes grants the pod's group access to a volume, so only the permission bits for others count.
		if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o007 != 0 {
			findings = append(findings, Finding{"permissions", StatusFailed, path + " is open to every user, the agent's included", fmt.Sprintf("chmod go-rwx %q", path)})
		}
	}
	if len(findings) == 0 {
		findings = append(findings, newFinding("permissions", "the data directory, keys and secrets are closed to other users", nil, ""))
	}
	return findings
}
