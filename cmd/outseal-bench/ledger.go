package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outseal/outseal/cmd/internal/peer"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// generateRecord returns a record of about 500 bytes.
func generateRecord() chain.Record {
	id := ledger.NewID()
	digest := chain.Sum(id[:])
	return chain.Record{
		ID: id, Time: time.Now(), Type: chain.InputRejected, Actor: "agent:default", Source: chain.SourceObserved, Agent: "default",
		Channel: "smtp", Cause: "incomplete-transfer", ReceivedSHA256: digest, Policy: chain.Sum(digest[:]), Size: 4000, RecipientCount: 1,
	}
}

// startLedger opens the ledger in this process, as the server does.
func (s serverVariant) startLedger(ctx context.Context, t *trial) (_ benchTarget, err error) {
	dir := t.Data
	if !s.usesSeededLedger {
		if dir, err = os.MkdirTemp("", "outseal-ledger-"); err != nil {
			return benchTarget{}, err
		}
		t.addCleanup(func() error { return os.RemoveAll(dir) })
	}
	l, err := ledger.Open(dir, ledger.Options{CreateIfMissing: true, FS: newDelayedFS(s.syncDelay)})
	if err != nil {
		return benchTarget{}, err
	}
	t.addCleanup(l.Close)
	stopProfiles, err := startProfiles(t.claimProfilePrefix())
	if err != nil {
		return benchTarget{}, err
	}
	t.addCleanup(stopProfiles)
	appendRecord := funcClient(func() error {
		r := generateRecord()
		return l.Update(ctx, func(tx *ledger.Tx) error {
			tx.Append(r)
			return nil
		})
	})
	return benchTarget{s.name, appendRecord.dial, nil, &resourceMonitor{pid: os.Getpid(), dir: dir}}, nil
}

// chainSchema appends in one round trip. The lock is held until the commit, since the next writer must read this row to link
// to it.
const chainSchema = `
CREATE TABLE chain (seq bigint PRIMARY KEY, hash bytea NOT NULL, line text NOT NULL);
INSERT INTO chain VALUES (0, '', '');
CREATE FUNCTION append(line text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_advisory_xact_lock(1);
	INSERT INTO chain
	SELECT seq + 1, sha256(hash || convert_to(append.line, 'UTF8')), append.line
	FROM (SELECT seq, hash FROM chain ORDER BY seq DESC LIMIT 1) AS head;
END $$`

func startPostgresChain(ctx context.Context, t *trial) (benchTarget, error) {
	db, err := peer.StartPostgres(ctx)
	if err != nil {
		return benchTarget{}, err
	}
	t.addCleanup(db.Stop)
	conn, err := pgx.Connect(ctx, db.URL)
	if err != nil {
		return benchTarget{}, err
	}
	_, err = conn.Exec(ctx, chainSchema)
	if err := errors.Join(err, conn.Close(ctx)); err != nil {
		return benchTarget{}, err
	}
	// Connections persist across rounds, as in an application's pool.
	pool := make(chan *pgx.Conn, t.connectionCount)
	for range t.connectionCount {
		conn, err := pgx.Connect(ctx, db.URL)
		if err != nil {
			return benchTarget{}, err
		}
		t.addCleanup(func() error { return conn.Close(ctx) })
		pool <- conn
	}
	appendRecord := funcClient(func() error {
		line, err := json.Marshal(new(generateRecord()))
		if err != nil {
			return err
		}
		conn := <-pool
		defer func() { pool <- conn }()
		_, err = conn.Exec(ctx, "SELECT append($1)", string(line))
		return err
	})
	return benchTarget{"PostgreSQL", appendRecord.dial, nil, &resourceMonitor{pid: db.PID(), dir: db.Dir}}, nil
}
