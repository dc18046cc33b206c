// Package store provides the hub's PostgreSQL database: the pool, migrations, transactions, hash chains and notifications.
//
// A transaction acquires locks in this order: the fleet lock, sidecar ledgers, commands, and the hub's own ledger.
package store

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"time"
	"uuid"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	cosig "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/time/rate"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/policy/detect"
)

//go:embed schema/*.sql
var schemaFS embed.FS

const (
	defaultMaxConnections = 16
	// FleetLockID is the advisory lock that serializes migrations, joins, maintenance and broadcasts. It is "outseal" in
	// ASCII.
	FleetLockID = 0x6f75747365616c
)

// Store is a connection pool for a fleet's database, with the hub's keys. It grants administrator access.
type Store struct {
	DB  *pgxpool.Pool
	Bus *NotificationBus
	Log *slog.Logger
	// Detector masks the hub's own credentials in notes.
	Detector *detect.Detector
	// PublicKey verifies the hub's cosignatures, ledger lists, commands and own ledger.
	PublicKey         string
	Signer, cosigner  note.Signer
	IndexSecret       fleet.IndexSecret
	SignInSecret      []byte
	FailureLogLimiter *rate.Limiter
}

// Open connects to url and migrates the schema. credentials and the database password are masked in record notes.
func Open(ctx context.Context, url string, log *slog.Logger, credentials ...string) (*Store, error) {
	config, err := pgxpool.ParseConfig(strings.TrimSpace(url))
	if err != nil {
		// The pgx error includes the URL, and does not always redact the password.
		return nil, errors.New("the database setting is not a URL such as postgres://USER@HOST/NAME")
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = defaultMaxConnections
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 10 * time.Second
	}
	// A plan that was cached while a table was small would scan it once it is large.
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SET plan_cache_mode = force_custom_plan`)
		return err
	}
	db, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	s := &Store{DB: db, Bus: newNotificationBus(config.ConnConfig), Log: log, FailureLogLimiter: rate.NewLimiter(1, 100)}
	s.Detector = detect.NewDetector(append(credentials, config.ConnConfig.Password))
	if err := s.RunWithFleetLock(ctx, func(t *Tx) error {
		if err := t.migrateSchema(); err != nil {
			return err
		}
		return s.loadKeys(t)
	}); err != nil {
		s.Close()
		return nil, fmt.Errorf("opening the hub's database: %w", err)
	}
	return s, nil
}

// Close closes the database connections.
func (s *Store) Close() {
	s.Bus.close()
	s.DB.Close()
}

func (t *Tx) migrateSchema() error {
	var hasMigrationsTable bool
	version := 0
	err := t.QueryRow(t.Ctx, `SELECT to_regclass('migrations') IS NOT NULL`).Scan(&hasMigrationsTable)
	if hasMigrationsTable {
		err = t.QueryRow(t.Ctx, `SELECT count(*) FROM migrations`).Scan(&version)
	} else if err == nil {
		_, err = t.Exec(t.Ctx, `CREATE TABLE migrations (name text PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())`)
	}
	migrations, _ := fs.Glob(schemaFS, "schema/*.sql") // Embedded files cannot fail to be read.
	if version > len(migrations) {
		return errors.New("the schema was migrated by a newer Outseal; upgrade this binary")
	}
	for _, migration := range migrations[version:] {
		sql, _ := schemaFS.ReadFile(migration)
		if err == nil {
			_, err = t.Exec(t.Ctx, string(sql))
		}
		if err == nil {
			_, err = t.Exec(t.Ctx, `INSERT INTO migrations (name) VALUES ($1)`, migration)
		}
	}
	return err
}

// Primary keys of the settings table.
const (
	signingKeySetting   = "signing_key"
	indexSecretSetting  = "term_key"
	signInSecretSetting = "sign_in_secret"
	ConsoleURLSetting   = "console_url"
	ArchiveSetting      = "archive"
)

func (s *Store) loadKeys(t *Tx) error {
	err := t.QueryRow(t.Ctx, `SELECT key FROM ledgers WHERE id = 0`).Scan(&s.PublicKey)
	if errors.Is(err, pgx.ErrNoRows) {
		err = s.createKeys(t)
	}
	if err != nil {
		return err
	}
	var signingKey, terms, signIn string
	const value = `(SELECT value FROM settings WHERE name = $`
	if err := t.QueryRow(t.Ctx, `SELECT `+value+`1), `+value+`2), `+value+`3)`, signingKeySetting, indexSecretSetting, signInSecretSetting).
		Scan(&signingKey, &terms, &signIn); err != nil {
		return err
	}
	s.IndexSecret, s.SignInSecret = fleet.IndexSecret(terms), []byte(signIn)
	if s.Signer, err = note.NewSigner(signingKey); err == nil {
		s.cosigner, err = cosig.NewSignerForCosignatureV1(signingKey)
	}
	return err
}

func (s *Store) createKeys(t *Tx) (err error) {
	origin := "outseal-hub/" + uuid.New().String()
	var signingKey string
	if signingKey, s.PublicKey, err = note.GenerateKey(rand.Reader, origin); err != nil {
		return err
	}
	b := new(pgx.Batch)
	b.Queue(`INSERT INTO ledgers (id, label, origin, first_key, key) VALUES (0, 'hub', $1, $2, $2)`, origin, s.PublicKey)
	b.Queue(`INSERT INTO settings VALUES ($1, $2), ($3, $4), ($5, $6)`,
		signingKeySetting, signingKey, indexSecretSetting, rand.Text(), signInSecretSetting, rand.Text())
	return t.SendBatch(t.Ctx, b).Close()
}

// SaveLocationSettings stores consoleURL and the sidecars' archive location for CLI commands to read.
func (s *Store) SaveLocationSettings(ctx context.Context, consoleURL, archive string) error {
	_, err := s.DB.Exec(ctx, `INSERT INTO settings VALUES ($1, $2), ($3, $4) ON CONFLICT (name) DO UPDATE SET value = excluded.value`,
		ConsoleURLSetting, consoleURL, ArchiveSetting, archive)
	return err
}

// LoadSetting returns "" if name was never set.
func (s *Store) LoadSetting(ctx context.Context, name string) (value string, err error) {
	err = s.DB.QueryRow(ctx, `SELECT coalesce(min(value), '') FROM settings WHERE name = $1`, name).Scan(&value)
	return value, err
}
