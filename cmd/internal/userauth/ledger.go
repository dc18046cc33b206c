package userauth

import (
	"context"
	"slices"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
)

var (
	userTable  = ledger.NewTable[User]("user")
	tokenTable = ledger.NewTable[SessionToken]("ticket")
)

// LedgerStore implements Store on a gate's ledger.
type LedgerStore struct {
	Ledger *ledger.Ledger
	Events *event.Recorder
}

// View implements Store.
func (s LedgerStore) View(_ context.Context, fn func(StoreReader) error) error {
	l := s.Ledger
	return l.View(func(r *ledger.Reader) error { return fn(ledgerTables{r, l.Now()}) })
}

// Update implements Store.
func (s LedgerStore) Update(ctx context.Context, fn func(Tx) error) error {
	return s.Ledger.Update(ctx, func(tx *ledger.Tx) error { return fn(ledgerTx{ledgerTables{&tx.Reader, tx.Now()}, tx}) })
}

// ComputeMAC implements Store.
func (s LedgerStore) ComputeMAC(text string) []byte {
	indexKey := s.Ledger.ComputeIndexKey("sign-in", text)
	return indexKey[:]
}

// RecordFailedSignIn implements Store.
func (s LedgerStore) RecordFailedSignIn(ctx context.Context, address, reason string) {
	s.Events.RecordRejection(ctx, egress.Caller{RemoteAddress: address}, egress.Refusal{Cause: egress.LoginFailed, Text: "console: " + reason})
}

type ledgerTables struct {
	r   *ledger.Reader
	now time.Time
}

func (t ledgerTables) Now() time.Time { return t.now }

func (t ledgerTables) GetUser(name string) (User, bool) { return userTable.Get(t.r, []byte(name)) }

func (t ledgerTables) ListUsers() []User {
	return slices.Collect(ledger.Values(userTable.Scan(t.r, nil, ledger.Ascending)))
}

func (t ledgerTables) GetToken(secret chain.Digest) (SessionToken, bool) {
	return tokenTable.Get(t.r, secret[:])
}

func (t ledgerTables) ListTokens() []SessionToken {
	return slices.Collect(ledger.Values(tokenTable.Scan(t.r, nil, ledger.Ascending)))
}

type ledgerTx struct {
	ledgerTables
	tx *ledger.Tx
}

func (t ledgerTx) PutUser(u User) { userTable.Put(t.tx, []byte(u.Name), u) }

func (t ledgerTx) DeleteUser(name string) { userTable.Delete(t.tx, []byte(name)) }

func (t ledgerTx) PutToken(token SessionToken) { tokenTable.Put(t.tx, token.SecretSHA256[:], token) }

func (t ledgerTx) DeleteToken(secret chain.Digest) { tokenTable.Delete(t.tx, secret[:]) }

func (t ledgerTx) AppendRecord(r chain.Record, note string) {
	if note != "" {
		r.ID = ledger.NewID()
		r.DetailSHA256 = ledger.PutJSON(t.tx, r.ID, egress.DecisionDetail{Note: note})
	}
	t.tx.Append(r)
}

func (t ledgerTx) AppendKeyRecord(r chain.Record, key passkey.Key) uint64 {
	r.ID = ledger.NewID()
	r.DetailSHA256 = t.tx.PutSmallContent(r.ID, key.EncodeDocument())
	return t.tx.Append(r).Seq
}
