package certs

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/idna"
)

const (
	leafLifetime = 30 * 24 * time.Hour
	// maxCachedLeaves bounds the cache, since agents choose the names.
	maxCachedLeaves = 1024
)

var (
	// Unlike idna.Lookup, hostProfile allows underscores, which occur in service names.
	hostProfile = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.VerifyDNSLength(true))
	hostPattern = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
)

// GetLeaf returns a cached or new certificate for a host name or IP address.
func (ca *CA) GetLeaf(host string) (*tls.Certificate, error) {
	name, ok := normalizeHost(host)
	if !ok {
		return nil, fmt.Errorf("no certificate for %.80q: not a host name or IP address", host)
	}
	return ca.getOrIssueLeaf(name)
}

// NewServerConfig returns a listener's TLS configuration. A client gets a certificate for its SNI name or, without SNI, for
// loopback, this host's name and the address that it connected to.
func (ca *CA) NewServerConfig() *tls.Config {
	localNames := []string{"localhost", "127.0.0.1", "::1"}
	host, _ := os.Hostname()
	localNames = appendHostName(localNames, host)
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if name, ok := normalizeHost(hello.ServerName); ok && !slices.Contains(localNames, name) {
				return ca.getOrIssueLeaf(name)
			}
			address, _, _ := net.SplitHostPort(hello.Conn.LocalAddr().String())
			return ca.getOrIssueLeaf(appendHostName(localNames, address)...)
		},
	}
}

func appendHostName(names []string, host string) []string {
	if name, ok := normalizeHost(host); ok && !slices.Contains(names, name) {
		return append(slices.Clip(names), name)
	}
	return names
}

func normalizeHost(host string) (string, bool) {
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return ip.Unmap().WithZone("").String(), true
	}
	name, err := hostProfile.ToASCII(strings.TrimSuffix(host, "."))
	return name, err == nil && hostPattern.MatchString(name)
}

func (ca *CA) getOrIssueLeaf(names ...string) (*tls.Certificate, error) {
	key := strings.Join(names, " ")
	ca.mu.Lock()
	cert := ca.leafCache[key]
	ca.mu.Unlock()
	// A leaf is renewed once the clock differs from its issue time by a day, in either direction.
	if cert != nil && time.Since(cert.Leaf.NotBefore.Add(clockSkewAllowance)).Abs() < clockSkewAllowance {
		return cert, nil
	}

	cert, err := ca.issueLeaf(names)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate for %s: %w", names[0], err)
	}
	ca.mu.Lock()
	defer ca.mu.Unlock()
	// Issuing is cheap, so an arbitrary entry is evicted.
	for other := range ca.leafCache {
		if len(ca.leafCache) < maxCachedLeaves {
			break
		}
		delete(ca.leafCache, other)
	}
	ca.leafCache[key] = cert
	return cert, nil
}

func (ca *CA) issueLeaf(names []string) (*tls.Certificate, error) {
	now := time.Now()
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Outseal"}},
		NotBefore: now.Add(-clockSkewAllowance), NotAfter: now.Add(leafLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if len(names[0]) <= 64 { // RFC 5280 appendix A.1
		template.Subject.CommonName = names[0]
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	// The parent is the parsed certificate, whose key id becomes the authority key id that strict verifiers such as Python
	// 3.13 require.
	der, err := x509.CreateCertificate(rand.Reader, template, ca.keyPair.Leaf, ca.leafKey.Public(), ca.keyPair.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: append([][]byte{der}, ca.keyPair.Certificate...), PrivateKey: ca.leafKey, Leaf: leaf}, nil
}
