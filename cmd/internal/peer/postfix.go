package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const postfixMainConfig = `compatibility_level = 3.6
queue_directory = $peer_dir/queue
data_directory = $peer_dir/data
maillog_file = $peer_dir/log
maillog_file_prefixes = $peer_dir
myhostname = postfix.test
mydestination =
alias_maps =
local_header_rewrite_clients =
message_size_limit = 60000000

inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
smtpd_peername_lookup = no
smtp_dns_support_level = disabled

# No throttles, and no process or connection is given up while there is work.
in_flow_delay = 0
smtpd_client_connection_count_limit = 0
max_use = 1000000
initial_destination_concurrency = 20
default_destination_concurrency_limit = 20
smtp_connection_cache_destinations = static:all
smtp_connection_cache_time_limit = 60s
connection_cache_ttl_limit = 60s
smtp_tls_connection_reuse = yes
`

const postfixMasterConfig = ` inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
smtp unix - - n - - smtp
virtual unix - n n - - virtual
scache unix - - n - 1 scache
tlsmgr unix - - n 1000? 1 tlsmgr
tlsproxy unix - - n - 0 tlsproxy
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
error unix - - n - - error
retry unix - - n - - error
postlog unix-dgram n - n - 1 postlogd
`

// TLSFiles names the PEM files for STARTTLS. The zero value disables it.
type TLSFiles struct {
	// Cert and Key are the server's certificate and private key.
	Cert, Key string
	// CA verifies the upstream.
	CA string
}

// StartPostfixRelay starts a Postfix that relays all mail to upstream, over up to 20 connections.
func StartPostfixRelay(ctx context.Context, upstream string, tls TLSFiles) (*Server, error) {
	return startPostfix(ctx, func(*Server) (string, error) {
		host, port, err := net.SplitHostPort(upstream)
		settings := fmt.Sprintf("relayhost = [%s]:%s\n", host, port)
		if tls != (TLSFiles{}) {
			settings += fmt.Sprintf("smtpd_tls_security_level = may\nsmtpd_tls_chain_files = %s, %s\n"+
				"smtp_tls_security_level = encrypt\nsmtp_tls_CAfile = %s\n", tls.Key, tls.Cert, tls.CA)
		}
		return settings, err
	})
}

// MailboxServer is a Postfix that delivers all mail to one maildir.
type MailboxServer struct{ *Server }

// StartPostfixMailbox starts a MailboxServer.
func StartPostfixMailbox(ctx context.Context) (MailboxServer, error) {
	s, err := startPostfix(ctx, func(s *Server) (string, error) {
		owner, err := createDirsForAccount("nobody", s.joinPath("mail"))
		if err != nil {
			return "", err
		}
		return fmt.Sprintf(`virtual_mailbox_domains = static:all
virtual_mailbox_base = $peer_dir/mail
virtual_mailbox_maps = static:inbox/
virtual_mailbox_limit = 0
virtual_uid_maps = static:%d
virtual_gid_maps = static:%d
`, owner.Uid, owner.Gid), nil
	})
	return MailboxServer{s}, err
}

// DrainMessages removes and returns the delivered messages, one copy per recipient. Postfix ends lines with LF, and prepends
// Return-Path, X-Original-To, Delivered-To and Received.
func (m MailboxServer) DrainMessages() (mails []string, err error) {
	files, err := filepath.Glob(filepath.Join(m.Maildir(), "new", "*"))
	for _, file := range files {
		mail, readErr := os.ReadFile(file)
		mails, err = append(mails, string(mail)), errors.Join(err, readErr, os.Remove(file))
	}
	return mails, err
}

func startPostfix(ctx context.Context, buildRouting func(*Server) (string, error)) (*Server, error) {
	return Start(ctx, "postfix", func(s *Server) (*exec.Cmd, error) {
		master, err := FindProgram("/usr/lib/postfix/sbin/master", "postfix")
		if err != nil {
			return nil, err
		}
		if os.Geteuid() != 0 {
			return nil, errors.New("running Postfix requires root")
		}
		route, err := buildRouting(s)
		if err != nil {
			return nil, err
		}
		if err := errors.Join(
			os.Mkdir(s.joinPath("queue"), 0o755),
			os.Mkdir(s.joinPath("etc"), 0o755),
			writeBackdatedFile(s.joinPath("etc/main.cf"), "peer_dir = "+s.Dir+"\n"+postfixMainConfig+route),
			writeBackdatedFile(s.joinPath("etc/master.cf"), s.Addr+postfixMasterConfig),
		); err != nil {
			return nil, err
		}
		// `postfix check` also creates the queue directories.
		return exec.Command(master, "-c", s.joinPath("etc")), runSetupCommand(exec.CommandContext(ctx, "/usr/sbin/postfix", "-c", s.joinPath("etc"), "check"))
	})
}

// writeBackdatedFile sets an old mtime, since Postfix waits until a new file has stopped changing.
func writeBackdatedFile(path, content string) error {
	past := time.Now().Add(-time.Hour)
	return errors.Join(os.WriteFile(path, []byte(content), 0o644), os.Chtimes(path, past, past))
}
