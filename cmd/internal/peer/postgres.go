package peer

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgresServer is an empty PostgreSQL that needs no password.
type PostgresServer struct {
	*Server
	URL string
}

// StartPostgres starts a PostgresServer.
func StartPostgres(ctx context.Context) (PostgresServer, error) {
	s, err := Start(ctx, "postgres", func(s *Server) (*exec.Cmd, error) {
		// Debian installs the server's programs outside PATH, in one directory per version.
		initdb := "initdb"
		if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
			initdb = found[len(found)-1]
		}
		initdb, err := FindProgram(initdb, "postgresql")
		if err != nil {
			return nil, err
		}
		data := s.joinPath("data")
		account, err := createDirsForAccount("postgres", data)
		if err != nil {
			return nil, err
		}
		s.stopSignal = syscall.SIGINT // SIGTERM would wait for clients.
		server := s.newCommandAsUser(account, filepath.Join(filepath.Dir(initdb), "postgres"), "-D", data, "-h", "127.0.0.1", "-p", s.port(),
			"--unix_socket_directories=", "--shared_buffers=256MB", "--max_wal_size=4GB")
		return server, runSetupCommand(s.newCommandAsUser(account, initdb, "-D", data, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"))
	})
	if err != nil {
		return PostgresServer{}, err
	}
	db := PostgresServer{s, "postgres://postgres@" + s.Addr + "/postgres?sslmode=disable"}
	// PostgreSQL listens before it accepts logins.
	if err := s.waitUntilReady(ctx, func() error {
		conn, err := pgconn.Connect(ctx, db.URL)
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	}); err != nil {
		return PostgresServer{}, errors.Join(err, s.Stop())
	}
	return db, nil
}

// CrashAndRestart terminates every database process without a checkpoint, and restarts the server after whileDown returns.
// It then accepts no logins until it has replayed its WAL.
func (db PostgresServer) CrashAndRestart(ctx context.Context, whileDown func()) error {
	crashed := db.cmd
	if err := crashed.Process.Signal(syscall.SIGQUIT); err != nil {
		return err
	}
	<-db.exited
	whileDown()
	return db.startProcess(ctx, func(s *Server) (*exec.Cmd, error) {
		return s.newCommandAsUser(crashed.SysProcAttr.Credential, crashed.Path, crashed.Args[1:]...), nil
	})
}
