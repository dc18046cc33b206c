// Package certs is Outseal's certificate authority. It issues the certificates that Outseal's listeners present to agents.
package certs

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/outseal/outseal/ledger/durable"
)

const (
	caLifetime = 10 * 365 * 24 * time.Hour
	// clockSkewAllowance is subtracted from NotBefore for clients whose clock is behind.
	clockSkewAllowance = 24 * time.Hour

	caDirectory  = "ca"
	certFileName = "cert.pem"
	keyFileName  = "key.pem"
)

// CA issues server certificates. It is safe for concurrent use.
type CA struct {
	keyPair tls.Certificate
	// leafKey is shared by all leaf certificates and is never persisted.
	leafKey *ecdsa.PrivateKey

	mu        sync.Mutex
	leafCache map[string]*tls.Certificate
}

// LoadOrCreateCA returns the CA stored in the subdirectory ca of dir, and creates it if that subdirectory is missing.
func LoadOrCreateCA(dir string) (*CA, error) {
	directory := filepath.Join(dir, caDirectory)
	if _, err := os.Stat(directory); errors.Is(err, fs.ErrNotExist) {
		if err := createCA(directory); err != nil {
			return nil, fmt.Errorf("create a CA in %s: %w", directory, err)
		}
	}
	return LoadCA(filepath.Join(directory, certFileName), filepath.Join(directory, keyFileName))
}

// LoadCA reads a CA from PEM files. The first certificate is the one that
// signs, and any after it are its chain.
func LoadCA(certFile, keyFile string) (*CA, error) {
	pair, err := LoadKeyPair(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	switch cert := pair.Leaf; {
	case !cert.IsCA || (cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0):
		return nil, fmt.Errorf("%s is not a CA certificate: its constraints do not allow certificate signing", certFile)
	case time.Now().After(cert.NotAfter):
		return nil, fmt.Errorf("the CA certificate %s expired on %s", certFile, cert.NotAfter.Format(time.DateOnly))
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return &CA{keyPair: pair, leafKey: leafKey, leafCache: map[string]*tls.Certificate{}}, nil
}

// LoadKeyPair is tls.LoadX509KeyPair for files that may start with a byte order mark, with errors that name the files.
func LoadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	certPEM, certErr := os.ReadFile(certFile)
	keyPEM, keyErr := os.ReadFile(keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	const leadingChars = "\ufeff \t\r\n"
	pair, err := tls.X509KeyPair(bytes.TrimLeft(certPEM, leadingChars), bytes.TrimLeft(keyPEM, leadingChars))
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("certificate %s with key %s: %w", certFile, keyFile, err)
	}
	return pair, nil
}

// PEM returns the CA's certificate and its chain, which a client must trust.
func (ca *CA) PEM() []byte {
	var out []byte
	for _, der := range ca.keyPair.Certificate {
		out = append(out, encodePEM("CERTIFICATE", der)...)
	}
	return out
}

// createCA writes a temporary directory and renames it, so that neither a crash nor a second process can leave a certificate
// with the wrong key.
func createCA(directory string) error {
	certPEM, keyPEM, err := generateCA()
	if err != nil {
		return err
	}
	parent := filepath.Dir(directory)
	if err := durable.MkdirAll(parent); err != nil {
		return err
	}
	tempDir, err := os.MkdirTemp(parent, ".ca-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(tempDir) }()
	if err := errors.Join(
		durable.WriteFile(filepath.Join(tempDir, keyFileName), keyPEM, 0o600),
		durable.WriteFile(filepath.Join(tempDir, certFileName), certPEM, 0o644),
	); err != nil {
		return err
	}
	if err := os.Rename(tempDir, directory); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.SyncDir(parent)
}

func generateCA() (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		// The suffix distinguishes the CAs of several sidecars in one trust store.
		Subject:   pkix.Name{Organization: []string{"Outseal"}, CommonName: "Outseal CA " + rand.Text()[:8]},
		NotBefore: now.Add(-clockSkewAllowance), NotAfter: now.Add(caLifetime),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	return encodePEM("CERTIFICATE", certDER), encodePEM("PRIVATE KEY", keyDER), nil
}

func encodePEM(blockType string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})
}
