package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var normalizedHosts = map[string]string{
	"API.Mail.Example.": "api.mail.example", "bücher.example": "xn--bcher-kva.example",
	"my_service": "my_service", "r3---sn.example": "r3---sn.example", "192.0.2.7": "192.0.2.7", "[2001:db8::1]": "2001:db8::1",
	strings.Repeat("a", 60) + ".long.example": strings.Repeat("a", 60) + ".long.example",
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newTestCA(t *testing.T) (*CA, *x509.CertPool) {
	t.Helper()
	ca, err := LoadOrCreateCA(t.TempDir())
	requireNoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM())
	return ca, roots
}

func TestLeafIsIssuedOnlyForValidHosts(t *testing.T) {
	ca, roots := newTestCA(t)
	for host, name := range normalizedHosts {
		cert, err := ca.GetLeaf(host)
		requireNoError(t, err)
		if _, err := cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name}); err != nil {
			t.Errorf("%s: %v", host, err)
		}
		if len(cert.Leaf.AuthorityKeyId) == 0 {
			t.Errorf("%s: no authority key id", host)
		}
	}
	for _, host := range []string{"", "*.example", "a b", "a..b", "a.example:443", "a\x00.example", strings.Repeat("a.", 200)} {
		if _, err := ca.GetLeaf(host); err == nil {
			t.Errorf("issued a certificate for %q", host)
		}
	}
}

func TestConcurrentCreationReturnsSameCA(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	pems := make([][]byte, 4)
	var group sync.WaitGroup
	for i := range pems {
		group.Go(func() {
			if ca, err := LoadOrCreateCA(dir); err != nil {
				t.Error(err)
			} else {
				pems[i] = ca.PEM()
			}
		})
	}
	group.Wait()
	ca, err := LoadOrCreateCA(dir)
	requireNoError(t, err)
	for _, pem := range pems {
		if !bytes.Equal(pem, ca.PEM()) {
			t.Error("a creator got a CA other than the stored one")
		}
	}
	info, err := os.Stat(filepath.Join(dir, caDirectory, keyFileName))
	requireNoError(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the key has mode %v", info.Mode())
	}
}

func TestLoadCAValidatesKeyPair(t *testing.T) {
	certPEM, keyPEM, err := generateCA()
	requireNoError(t, err)
	_, otherKey, err := generateCA()
	requireNoError(t, err)
	ca, _ := newTestCA(t)
	leaf, err := ca.GetLeaf("a.example")
	requireNoError(t, err)
	leafKey, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
	requireNoError(t, err)
	addBOMAndCRLF := func(pem []byte) []byte {
		return []byte("\ufeff" + strings.ReplaceAll(string(pem), "\n", "\r\n"))
	}
	for _, c := range []struct {
		cert, key []byte
		expected  string
	}{
		{addBOMAndCRLF(certPEM), addBOMAndCRLF(keyPEM), "<nil>"},
		{certPEM, otherKey, "does not match"},
		{keyPEM, certPEM, "switched"},
		{encodePEM("CERTIFICATE", leaf.Certificate[0]), encodePEM("PRIVATE KEY", leafKey), "not a CA"},
	} {
		certFile, keyFile := filepath.Join(t.TempDir(), "c"), filepath.Join(t.TempDir(), "k")
		requireNoError(t, os.WriteFile(certFile, c.cert, 0o600))
		requireNoError(t, os.WriteFile(keyFile, c.key, 0o600))
		if _, err := LoadCA(certFile, keyFile); !strings.Contains(fmt.Sprint(err), c.expected) {
			t.Errorf("got %v, expected %q", err, c.expected)
		}
	}
}

func TestLeafIsRenewedAndExpiredCAIsRejected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		ca, err := LoadOrCreateCA(dir)
		requireNoError(t, err)
		first, _ := ca.GetLeaf("a.example")
		if cached, _ := ca.GetLeaf("A.example"); cached != first {
			t.Error("the leaf was not cached")
		}
		time.Sleep(leafLifetime - time.Hour)
		if renewed, _ := ca.GetLeaf("a.example"); time.Until(renewed.Leaf.NotAfter) < leafLifetime/2 {
			t.Error("the leaf was not renewed")
		}
		time.Sleep(caLifetime)
		if _, err := LoadOrCreateCA(dir); !strings.Contains(fmt.Sprint(err), "expired") {
			t.Errorf("an expired CA gave %v", err)
		}
	})
}

func TestLeafCacheIsBounded(t *testing.T) {
	ca, _ := newTestCA(t)
	for i := range maxCachedLeaves + 10 {
		_, err := ca.GetLeaf(fmt.Sprintf("h%d.example", i))
		requireNoError(t, err)
	}
	if len(ca.leafCache) != maxCachedLeaves {
		t.Errorf("%d leaves are cached", len(ca.leafCache))
	}
}

func TestServerConfigServesRequestedName(t *testing.T) {
	ca, roots := newTestCA(t)
	config := ca.NewServerConfig()
	for _, name := range []string{"localhost", "127.0.0.1", "::1", "smtp.corp.example"} {
		clientConn, serverConn := net.Pipe()
		go func() { _ = tls.Server(serverConn, config).Handshake() }()
		if err := tls.Client(clientConn, &tls.Config{RootCAs: roots, ServerName: name}).Handshake(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		requireNoError(t, clientConn.Close())
	}
}
