package hub

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/cmd/internal/userauth"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
)

// NewUserService returns the user service that all replicas share.
func NewUserService(db *store.Store) userauth.UserService {
	return userauth.UserService{Store: userStore{db}}
}

// LoadConsoleURL returns the console URL stored by the most recently started replica.
func LoadConsoleURL(ctx context.Context, db *store.Store) (string, error) {
	url, err := db.LoadSetting(ctx, store.ConsoleURLSetting)
	if err == nil && url == "" {
		err = errors.New("no hub has served this database yet\nhint: start `outseal hub serve`")
	}
	return url, err
}

type userStore struct{ store *store.Store }

func (s userStore) View(ctx context.Context, fn func(userauth.StoreReader) error) error {
	tables := &userTables{ctx: ctx, db: s.store.DB, now: time.Now().UTC()}
	err := fn(tables)
	return cmp.Or(tables.err, err)
}

// Update serializes transactions by locking the hub's own ledger.
func (s userStore) Update(ctx context.Context, fn func(userauth.Tx) error) error {
	return s.store.RunTransaction(ctx, func(t *store.Tx) error {
		hubLedger, err := t.LockLedger(0)
		if err != nil {
			return err
		}
		change := &userTx{userTables{ctx: ctx, db: t, now: time.Now().UTC()}, t, hubLedger.Size}
		err = fn(change)
		return cmp.Or(change.err, err)
	})
}

func (s userStore) ComputeMAC(text string) []byte {
	mac := hmac.New(sha256.New, s.store.SignInSecret)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func (s userStore) RecordFailedSignIn(ctx context.Context, address, reason string) {
	if !s.store.FailureLogLimiter.Allow() {
		return
	}
	if err := s.store.RunTransaction(context.WithoutCancel(ctx), func(t *store.Tx) error {
		t.AddRecord(chain.Record{Type: chain.InputRejected, Actor: "unauthenticated", Cause: string(egress.LoginFailed)}, address+": "+reason)
		return nil
	}); err != nil {
		s.store.Log.Error("a failed sign-in was not recorded", "error", err)
	}
}

// userTables retains its first error, which takes precedence over errors caused by the missing data.
type userTables struct {
	ctx context.Context
	db  store.Querier
	now time.Time
	err error
}

// loadValues returns the value stored under key in table, or all values if key is nil.
func (t *userTables) loadValues[T any](table string, key []byte) []T {
	found, err := store.QueryColumn[T](t.ctx, t.db, `SELECT value FROM `+table+` WHERE $1::bytea IS NULL OR key = $1 ORDER BY key`, key)
	t.err = cmp.Or(t.err, err)
	return found
}

func (t *userTables) loadValue[T any](table string, key []byte) (v T, found bool) {
	if list := t.loadValues[T](table, append([]byte{}, key...)); len(list) == 1 {
		return list[0], true
	}
	return v, false
}

func (t *userTables) Now() time.Time { return t.now }

func (t *userTables) GetUser(name string) (userauth.User, bool) {
	return t.loadValue[userauth.User]("people", []byte(name))
}

func (t *userTables) ListUsers() []userauth.User { return t.loadValues[userauth.User]("people", nil) }

func (t *userTables) GetToken(secret chain.Digest) (userauth.SessionToken, bool) {
	return t.loadValue[userauth.SessionToken]("tickets", secret[:])
}

func (t *userTables) ListTokens() []userauth.SessionToken {
	return t.loadValues[userauth.SessionToken]("tickets", nil)
}

type userTx struct {
	userTables
	tx *store.Tx
	// initialLedgerSize is the size of the hub's ledger before the transaction.
	initialLedgerSize uint64
}

func (t *userTx) putRow[T any](table string, key []byte, v T) {
	t.err = cmp.Or(t.err, t.tx.ExecSQL(`INSERT INTO `+table+` VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = $2`, key, v))
}

func (t *userTx) deleteRow(table string, key []byte) {
	t.err = cmp.Or(t.err, t.tx.ExecSQL(`DELETE FROM `+table+` WHERE key = $1`, key))
}

func (t *userTx) PutUser(u userauth.User) { t.putRow("people", []byte(u.Name), u) }
func (t *userTx) DeleteUser(name string)  { t.deleteRow("people", []byte(name)) }
func (t *userTx) PutToken(token userauth.SessionToken) {
	t.putRow("tickets", token.SecretSHA256[:], token)
}
func (t *userTx) DeleteToken(secret chain.Digest) { t.deleteRow("tickets", secret[:]) }

func (t *userTx) AppendRecord(r chain.Record, note string) { t.tx.AddRecord(r, note) }

func (t *userTx) AppendKeyRecord(r chain.Record, key passkey.Key) uint64 {
	t.tx.AddUnmaskedRecord(r, key.EncodeDocument())
	return t.initialLedgerSize + uint64(t.tx.RecordCount())
}
