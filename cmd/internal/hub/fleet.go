package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"uuid"

	"golang.org/x/mod/sumdb/note"

	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
)

// Fleet administers the ledgers and the policy of a fleet.
type Fleet struct {
	store *store.Store
	rpc   *rpc.Client
}

// LedgerState is the liveness state of a ledger's sidecar.
type LedgerState string

// Liveness states of a ledger's sidecar.
const (
	LedgerLive    LedgerState = "live"
	LedgerStale   LedgerState = "stale"
	LedgerRetired LedgerState = "retired"
)

// Ledger describes a registered ledger.
type Ledger struct {
	ID int64 `json:"id"`
	// Label is the enrolment name, a slash and the ID.
	Label string `json:"ledger"`
	Host  string `json:"host,omitempty"`
	// Key is the ledger's first public key, from which all of its signatures can be verified.
	Key      string      `json:"key"`
	State    LedgerState `json:"state"`
	IsOnline bool        `json:"online"`
	LastSeen time.Time   `json:"seen"`
	// ReplicationLag counts the records that the sidecar has reported but not replicated.
	ReplicationLag uint64 `json:"behind,omitempty"`
	// ErrorText describes a fork, a rollback, or the rejection of the last batch.
	ErrorText string `json:"problem,omitempty"`
	// DivergenceKind is "fork" or "rollback" for a ledger created by that event, even after the dispute is resolved.
	DivergenceKind string `json:"diverged,omitempty"`
	chain.Checkpoint
}

func queryLedgers(ctx context.Context, q store.Querier, condition string, args ...any) (list []Ledger, err error) {
	rows, err := store.QueryStructs[struct {
		ID                     int64
		Label, Host, Key       string
		State                  LedgerState
		IsOnline               bool
		LastSeen               time.Time
		ReplicationLag         uint64
		ErrorText              string
		DivergenceKind, Origin string
		Size                   uint64
		Peaks                  []byte
	}](ctx, q, `SELECT id, label, host, first_key, state, `+store.IsOnlineSQL+`, seen, greatest(told - size, 0),
		concat_ws('; ', CASE WHEN `+store.IsDisputedSQL+` THEN diverged END, nullif(refused, '')),
		diverged, origin, size, peaks
		FROM ledgers WHERE `+condition+` ORDER BY id`, args...)
	for _, r := range rows {
		list = append(list, Ledger{r.ID, r.Label, r.Host, r.Key, r.State, r.IsOnline, r.LastSeen.UTC(), r.ReplicationLag, r.ErrorText, r.DivergenceKind, store.BuildCheckpoint(r.Origin, r.Size, r.Peaks)})
	}
	return list, err
}

// ListLedgers returns the hub's own ledger, followed by every ledger that ever joined.
func (f *Fleet) ListLedgers(ctx context.Context) ([]Ledger, error) {
	return queryLedgers(ctx, f.store.DB, `true`)
}

// FindLedger matches name against labels, or else a unique ID, enrolment name, host or origin.
func (f *Fleet) FindLedger(ctx context.Context, name string) (Ledger, error) {
	found, err := queryLedgers(ctx, f.store.DB, `lower($1) IN (lower(label), id::text, lower(split_part(label, '/', 1)), nullif(lower(host), ''), origin)`,
		store.SanitizeText(strings.TrimSpace(name), store.MaxNameBytes))
	for _, l := range found {
		if len(found) == 1 || l.Label == name {
			return l, nil
		}
	}
	if len(found) > 1 {
		return Ledger{}, fmt.Errorf("%q could be %s or %s", name, found[0].Label, found[1].Label)
	} else if err == nil {
		err = fmt.Errorf("no ledger is called %q; `outseal hub roster` lists them", name)
	}
	return Ledger{}, err
}

const ledgerListHeaderLine = "outseal roster 1"

// SignLedgerList returns the ledger list as a signed note, for storage that database administrators cannot modify.
func (f *Fleet) SignLedgerList(ctx context.Context) ([]byte, error) {
	ledgers, err := f.ListLedgers(ctx)
	if err != nil {
		return nil, err
	}
	text := new(strings.Builder)
	fmt.Fprintf(text, "%s\n%s\n", ledgerListHeaderLine, time.Now().UTC().Format(time.RFC3339))
	for _, l := range ledgers {
		if err := json.NewEncoder(text).Encode(l); err != nil {
			return nil, err
		}
	}
	return note.Sign(&note.Note{Text: text.String()}, f.store.Signer)
}

func verifyLedgerList(signed []byte, hubKey string) (ledgers []Ledger, err error) {
	verifier, err := note.NewVerifier(hubKey)
	if err != nil {
		return nil, err
	}
	// This also normalizes changes made by a text editor.
	signed, _ = chain.CutKeyRotations(signed)
	n, err := note.Open(signed, note.VerifierList(verifier))
	if err != nil || !strings.HasPrefix(n.Text, ledgerListHeaderLine+"\n") {
		return nil, errors.New("the roster is not one that this hub's key signed")
	}
	for _, line := range strings.Split(strings.TrimSpace(n.Text), "\n")[2:] {
		var l Ledger
		if err := json.Unmarshal([]byte(line), &l); err != nil {
			return nil, err
		}
		ledgers = append(ledgers, l)
	}
	return ledgers, nil
}

// RetireLedger marks l as permanently offline and expires its commands. It returns the number of its unfinished messages.
func (f *Fleet) RetireLedger(ctx context.Context, l Ledger, by egress.Reviewer, note string) (unfinishedCount int, err error) {
	err = f.store.RunWithFleetLock(ctx, func(t *store.Tx) error {
		retired, err := t.Exec(ctx, `UPDATE ledgers SET state = 'retired', since = now() WHERE id = $1 AND id > 0 AND state <> 'retired' AND NOT `+store.IsOnlineSQL, l.ID)
		if err != nil {
			return err
		} else if retired.RowsAffected() == 0 {
			return fmt.Errorf("%s is retired already, or still connected", l.Label)
		}
		if err := t.QueryRow(ctx, `SELECT count(*) FROM messages WHERE ledger = $1
			AND state IN ('held', 'queued', 'sending', 'failed', 'stalled', 'unknown')`, l.ID).Scan(&unfinishedCount); err != nil {
			return err
		}
		r := store.NewOperatorRecord(by, store.LedgerRetired)
		r.Host = l.Label
		t.AddRecord(r, strings.TrimSpace(fmt.Sprintf("%d records, %d messages unfinished. %s", l.Size, unfinishedCount, store.RedactAddresses(note))))
		if err := applyPendingErasures(t, l.ID); err != nil {
			return err
		}
		if _, err = rpc.TransitionCommands(t, rpc.CommandExpired, "its sidecar was retired without an answer", `ledger = $3`, l.ID); err != nil {
			return err
		}
		return t.NotifyTopic(store.QueueTopic)
	})
	return unfinishedCount, err
}

// maxDisplayedLedgers bounds the ledgers on a page. Unhealthy ledgers come first.
const maxDisplayedLedgers = 100

// getLedgerStatus implements admin.GetLedgerStatus. Its checkpoint is the signed ledger list.
func (s *Service) getLedgerStatus(ctx context.Context, _ admin.None) (c admin.LedgerStatus, err error) {
	ledgers, err := s.Fleet.ListLedgers(ctx)
	if err != nil {
		return c, err
	}
	c.PublicKey, c.Origin = s.Store.PublicKey, s.Store.Signer.Name()
	var unhealthy, healthy []anchor.State
	for _, l := range ledgers {
		c.RecordCount += l.Size
		state := anchor.State{Name: strings.TrimSpace(l.Label + " " + l.Host), Size: l.Size, LastSuccess: l.LastSeen, Error: l.ErrorText}
		if l.State == LedgerStale {
			state.Error = strings.TrimSuffix("stale; "+state.Error, "; ")
		}
		switch {
		case l.ID == 0 || l.State == LedgerRetired:
		case state.Error == "":
			healthy = append(healthy, state)
		default:
			unhealthy = append(unhealthy, state)
		}
		if l.ErrorText != "" && l.State != LedgerRetired {
			c.VerificationError = l.Label + ": " + l.ErrorText
		}
	}
	c.Anchors = append(unhealthy, healthy...)[:min(maxDisplayedLedgers, len(unhealthy)+len(healthy))]
	c.Checkpoint, err = s.Fleet.SignLedgerList(ctx)
	return c, err
}

// FindMessageLedger returns the ledger that owns a message.
func (s *Service) FindMessageLedger(ctx context.Context, id uuid.UUID) (Ledger, error) {
	m, err := s.index.findByIDPrefix(ctx, id.String())
	if err != nil {
		return Ledger{}, err
	}
	return s.Fleet.FindLedger(ctx, m.Label)
}
