package main

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"

	"github.com/outseal/outseal/cmd/internal/peer"
	"github.com/outseal/outseal/proxy/certs"
)

const loopbackHost = "127.0.0.1"

// testPKI holds the sinks' CA and the certificate that every relay presents.
type testPKI struct {
	ca    *certs.CA
	files peer.TLSFiles
}

func newPKI(dir string) (*testPKI, error) {
	ca, err := certs.LoadOrCreateCA(dir)
	if err != nil {
		return nil, err
	}
	leaf, err := ca.GetLeaf(loopbackHost)
	if err != nil {
		return nil, err
	}
	files := peer.TLSFiles{Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem"), CA: filepath.Join(dir, "ca.pem")}
	return &testPKI{ca, files}, errors.Join(
		os.WriteFile(files.CA, ca.PEM(), 0o600),
		os.WriteFile(files.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Certificate[0]}), 0o600),
		writeKey(files.Key, leaf.PrivateKey),
	)
}

func writeKey(path string, key crypto.PrivateKey) error {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600)
}

func newRSAKey() (crypto.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) }

func newEd25519Key() (crypto.PrivateKey, error) {
	_, key, err := ed25519.GenerateKey(rand.Reader)
	return key, err
}

func newClientTLSConfig(caPEM []byte, host string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(caPEM)
	return &tls.Config{RootCAs: roots, ServerName: host}
}
