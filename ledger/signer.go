package ledger

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/mod/sumdb/note"

	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/durable"
)

// keyFile stores all keys in one file, so a crash cannot cause a partial update.
type keyFile struct {
	SigningKey  string `json:"signing_key"`
	PublicKey   string `json:"public_key"`
	IndexSecret []byte `json:"term_secret"`
	// KeyRotations are signed notes, oldest first.
	KeyRotations []string `json:"handovers,omitempty"`
}

type keySet struct {
	keyFile
	signer   note.Signer
	keyring  *chain.Keyring
	hmacPool *sync.Pool
}

var recordedRotationsTable = NewTable[int]("handovers")

// Signer owns a ledger's keys and its checkpoint file.
type Signer struct {
	ledger                   *Ledger
	keysPath, checkpointPath string
	keys                     atomic.Pointer[keySet]
	// checkpointMu serializes signing and key rotation.
	checkpointMu sync.Mutex
}

// newOrigin returns a unique ledger name, which is also the name of its key.
func newOrigin() string { return "outseal/" + NewID().String() }

func loadKeys(path string, create bool) (*keySet, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && create {
		return createKeys(path)
	} else if err != nil {
		return nil, fmt.Errorf("reading the key file: %w", err)
	}
	var file keyFile
	if json.Unmarshal(data, &file) == nil {
		if k, err := file.parse(); err == nil {
			return k, nil
		}
	}
	return nil, fmt.Errorf("%s is damaged; restore it from a backup", path)
}

func createKeys(path string) (_ *keySet, err error) {
	file := keyFile{IndexSecret: make([]byte, 32)}
	rand.Read(file.IndexSecret)
	if file.SigningKey, file.PublicKey, err = note.GenerateKey(rand.Reader, newOrigin()); err != nil {
		return nil, err
	}
	return file.save(path)
}

func (f keyFile) parse() (k *keySet, err error) {
	k = &keySet{keyFile: f, hmacPool: &sync.Pool{New: func() any { return hmac.New(sha256.New, f.IndexSecret) }}}
	if k.signer, err = note.NewSigner(f.SigningKey); err == nil {
		k.keyring, err = chain.NewKeyringFromRotations(f.PublicKey, f.KeyRotations)
	}
	return k, err
}

func (f keyFile) save(path string) (*keySet, error) {
	data, err := json.Marshal(f)
	if err == nil {
		err = durable.WriteFile(path, data, 0o600)
	}
	if err != nil {
		return nil, err
	}
	return f.parse()
}

// PublicKey verifies the ledger's checkpoints.
func (s *Signer) PublicKey() string { return s.keys.Load().PublicKey }

// Origin is the ledger's name in its checkpoints.
func (s *Signer) Origin() string { return s.keys.Load().signer.Name() }

// Keyring has every key that has signed for the ledger.
func (s *Signer) Keyring() *chain.Keyring { return s.keys.Load().keyring }

// RotateKey replaces the signing key. template identifies the requester in the record.
func (s *Signer) RotateKey(template chain.Record) error {
	return s.rotateSigningKey(s.Origin(), template)
}

// rotateSigningKey saves a new key, then records it. Open completes a rotation interrupted between the two steps.
func (s *Signer) rotateSigningKey(origin string, template chain.Record) (err error) {
	s.ledger.maintenanceMu.Lock()
	defer s.ledger.maintenanceMu.Unlock()
	// The old key must sign nothing beyond the size in the key rotation.
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	old := s.keys.Load()
	file := old.keyFile
	if file.SigningKey, file.PublicKey, err = note.GenerateKey(rand.Reader, origin); err != nil {
		return err
	}
	signer, err := note.NewSigner(file.SigningKey)
	if err != nil {
		return err
	}
	signed, err := chain.KeyRotation{OldKey: old.PublicKey, NewKey: file.PublicKey, Size: s.ledger.Size()}.Sign(old.signer, signer)
	if err != nil {
		return err
	}
	file.KeyRotations = append(slices.Clone(file.KeyRotations), string(signed))
	k, err := file.save(s.keysPath)
	if err != nil {
		return err
	}
	s.keys.Store(k)
	return s.recordKeyRotations(template)
}

func (s *Signer) recordKeyRotations(r chain.Record) error {
	k := s.keys.Load()
	return s.ledger.Update(context.Background(), func(tx *Tx) error {
		recorded, _ := recordedRotationsTable.Get(&tx.Reader, nil)
		for i := recorded; i < len(k.KeyRotations); i++ {
			r.ID, r.Type = NewOwnerID(chain.ClassPermanent), chain.KeyRotated
			if k.keyring.Keys[i].Origin() != k.keyring.Keys[i+1].Origin() {
				r.Type = chain.LedgerRestored
			}
			r.DetailSHA256 = PutJSON(tx, r.ID, map[string]string{"handover": k.KeyRotations[i]})
			tx.Append(r)
			recordedRotationsTable.Put(tx, nil, i+1)
		}
		return nil
	})
}

// Checkpoint signs the durable records, unless they are inconsistent with the saved checkpoint.
func (s *Signer) Checkpoint() (signed []byte, err error) {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	return s.signCheckpoint()
}

// SaveCheckpoint is Checkpoint, and stores the result in the checkpoint file so that a later loss of records is detected.
func (s *Signer) SaveCheckpoint() (signed []byte, err error) {
	s.checkpointMu.Lock()
	defer s.checkpointMu.Unlock()
	if signed, err = s.signCheckpoint(); err != nil {
		return nil, err
	}
	return signed, durable.WriteFile(s.checkpointPath, signed, 0o644)
}

func (s *Signer) signCheckpoint() (signed []byte, err error) {
	size := s.ledger.Size()
	err = s.ledger.readWithoutSnapshot(func(r *Reader) error {
		if err := cmp.Or(s.ledger.logDamage, s.checkSavedCheckpoint(r, size)); err != nil {
			return err
		}
		tree, err := chain.LoadTree(size, r.readSubtreeRoot)
		if err != nil {
			return err
		}
		keys := s.keys.Load()
		signed, err = chain.Checkpoint{Origin: keys.signer.Name(), Size: size, Root: tree.Root()}.Sign(keys.signer)
		signed = chain.AppendKeyRotations(signed, keys.KeyRotations)
		return err
	})
	return signed, err
}

// LoadSavedCheckpoint reads the checkpoint file. The result has size zero if none was saved yet.
func (s *Signer) LoadSavedCheckpoint() (chain.Checkpoint, error) {
	signed, err := os.ReadFile(s.checkpointPath)
	if errors.Is(err, fs.ErrNotExist) {
		return chain.Checkpoint{}, nil
	} else if err != nil {
		return chain.Checkpoint{}, err
	}
	saved, err := s.Keyring().OpenCheckpoint(signed)
	if err != nil {
		return chain.Checkpoint{}, fmt.Errorf("%s: %w", s.checkpointPath, err)
	}
	return saved, nil
}

func (s *Signer) checkSavedCheckpoint(r *Reader, size uint64) error {
	saved, err := s.LoadSavedCheckpoint()
	if err != nil || saved.Size == 0 {
		return err
	}
	if size < saved.Size {
		return fmt.Errorf("the database has %d records, but the saved checkpoint has size %d; run `outseal verify`", size, saved.Size)
	}
	tree, err := chain.LoadTree(saved.Size, r.readSubtreeRoot)
	if err == nil && tree.Root() != saved.Root {
		err = errors.New("the records do not match the root hash of the saved checkpoint; run `outseal verify`")
	}
	return err
}
