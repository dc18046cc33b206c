package peer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const dovecotConfig = `base_dir = %[1]s/run
state_dir = %[1]s/run
log_path = %[1]s/log
listen = 127.0.0.1
protocols = imap
mail_location = maildir:%[3]s
mail_max_userip_connections = 100
mail_plugins = zlib
auth_mechanisms = plain login
auth_failure_delay = 0
passdb {
  driver = passwd-file
  args = %[1]s/passwd
}
userdb {
  driver = static
  args = uid=nobody gid=nogroup home=%[3]s
}
namespace inbox {
  inbox = yes
  separator = /
  mailbox Concepts {
    special_use = \Drafts
    auto = create
  }
  mailbox Sent {
    special_use = \Sent
    auto = create
  }
}
protocol imap {
  mail_plugins = $mail_plugins imap_zlib
}
service anvil {
  unix_listener anvil-auth-penalty {
    mode = 0
  }
}
service imap-login {
  inet_listener imap {
    port = %[2]s
  }
  inet_listener imaps {
    port = 0
  }
}
`

// StartDovecot serves a new MailboxServer's maildir to one account, whose drafts mailbox is named Concepts. With tls it
// offers STARTTLS.
func StartDovecot(ctx context.Context, mailbox MailboxServer, user, password string, tls TLSFiles) (*Server, error) {
	return Start(ctx, "dovecot", func(s *Server) (*exec.Cmd, error) {
		dovecot, err := FindProgram("/usr/sbin/dovecot", "dovecot-imapd")
		if err != nil {
			return nil, err
		}
		settings := fmt.Sprintf(dovecotConfig, s.Dir, s.port(), mailbox.Maildir())
		if tls == (TLSFiles{}) {
			settings += "ssl = no\n"
		} else {
			settings += fmt.Sprintf("ssl_cert = <%s\nssl_key = <%s\n", tls.Cert, tls.Key)
		}
		_, err = createDirsForAccount("nobody", mailbox.Maildir(), filepath.Join(mailbox.Maildir(), "new"), filepath.Join(mailbox.Maildir(), "cur"), filepath.Join(mailbox.Maildir(), "tmp"))
		return exec.Command(dovecot, "-F", "-c", s.joinPath("dovecot.conf")), errors.Join(
			err, os.WriteFile(s.joinPath("dovecot.conf"), []byte(settings), 0o644),
			os.WriteFile(s.joinPath("passwd"), []byte(user+":{PLAIN}"+password+"\n"), 0o644),
		)
	})
}

// Maildir returns the server's delivery directory.
func (m MailboxServer) Maildir() string { return m.joinPath("mail/inbox") }
