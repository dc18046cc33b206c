//go:build integration

package certs

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestOpenSSLStrictVerification(t *testing.T) {
	ca, _ := newTestCA(t)
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	requireNoError(t, os.WriteFile(caFile, ca.PEM(), 0o600))
	for host := range normalizedHosts {
		cert, err := ca.GetLeaf(host)
		requireNoError(t, err)
		verify := exec.CommandContext(t.Context(), "openssl", "verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", caFile)
		verify.Stdin = bytes.NewReader(encodePEM("CERTIFICATE", cert.Certificate[0]))
		if out, err := verify.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", host, err, out)
		}
	}
}
