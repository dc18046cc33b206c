package peer

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
)

// Proxy is an HTTP proxy that intercepts TLS.
type Proxy struct {
	*Server
	// CAFile is the PEM file that its clients must trust.
	CAFile string
}

const squidConfig = `http_port ADDR ssl-bump generate-host-certificates=on tls-cert=DIR/ca.pem tls-key=DIR/ca.key
sslcrtd_program CERTGEN -s DIR/state/certs -M 4MB
sslcrtd_children 1 startup=1
tls_outgoing_options cafile=DIR/upstream.pem
# Squid 5 does not match the IP addresses in a certificate.
acl misnamed ssl_error SQUID_X509_V_ERR_DOMAIN_MISMATCH
sslproxy_cert_error allow misnamed
acl hello at_step SslBump1
ssl_bump peek hello
ssl_bump bump all

acl loopback dst -n 127.0.0.1
http_access allow loopback
http_access deny all
dns_nameservers 127.0.0.1
udp_incoming_address 127.0.0.1
pinger_enable off

cache deny all
cache_mem 0
digest_generation off
max_filedescriptors 4096

visible_hostname squid.test
cache_effective_user proxy
pid_filename none
access_log stdio:DIR/state/access.log
cache_log DIR/state/cache.log
shutdown_lifetime 0 seconds
`

// StartSquid starts a Squid that intercepts connections to 127.0.0.1 and verifies servers with upstreamCA.
func StartSquid(ctx context.Context, upstreamCA []byte) (Proxy, error) {
	s, err := Start(ctx, "squid", func(s *Server) (*exec.Cmd, error) {
		certgen, err := FindProgram("/usr/lib/squid/security_file_certgen", "squid-openssl")
		if err != nil {
			return nil, err
		}
		openssl, err := FindProgram("openssl", "openssl")
		if err != nil {
			return nil, err
		}
		account, err := createDirsForAccount("proxy", s.joinPath("state"))
		if err != nil {
			return nil, err
		}
		settings := strings.NewReplacer("ADDR", s.Addr, "DIR", s.Dir, "CERTGEN", certgen).Replace(squidConfig)
		// The service name separates the shared memory of instances.
		return exec.Command("/usr/sbin/squid", "-N", "-d1", "-n", "peer"+s.port(), "-f", s.joinPath("squid.conf")), errors.Join(
			os.WriteFile(s.joinPath("squid.conf"), []byte(settings), 0o644),
			os.WriteFile(s.joinPath("upstream.pem"), upstreamCA, 0o644),
			runSetupCommand(exec.CommandContext(ctx, openssl, "req", "-x509", "-subj", "/CN=Squid test CA", "-noenc",
				"-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", s.joinPath("ca.key"), "-out", s.joinPath("ca.pem"))),
			runSetupCommand(s.newCommandAsUser(account, certgen, "-c", "-s", s.joinPath("state/certs"), "-M", "4MB")),
		)
	})
	if err != nil {
		return Proxy{}, err
	}
	return Proxy{s, s.joinPath("ca.pem")}, nil
}

// StartMitmproxy starts mitmdump with no output or add-on. It verifies servers with upstreamCA.
func StartMitmproxy(ctx context.Context, upstreamCA []byte) (Proxy, error) {
	s, err := Start(ctx, "mitmproxy", func(s *Server) (*exec.Cmd, error) {
		mitmdump, err := FindProgram("mitmdump", "mitmproxy")
		if err != nil {
			return nil, err
		}
		return exec.Command(mitmdump, "--quiet", "--listen-host", "127.0.0.1", "--listen-port", s.port(),
				"--set", "confdir="+s.Dir, "--set", "ssl_verify_upstream_trusted_ca="+s.joinPath("upstream.pem")),
			os.WriteFile(s.joinPath("upstream.pem"), upstreamCA, 0o644)
	})
	if err != nil {
		return Proxy{}, err
	}
	proxy := Proxy{s, s.joinPath("mitmproxy-ca-cert.pem")}
	if err := s.waitUntilReady(ctx, func() error { _, err := os.Stat(proxy.CAFile); return err }); err != nil {
		return Proxy{}, errors.Join(err, s.Stop())
	}
	return proxy, nil
}
