package chain

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

const (
	keyRotationFormat = "outseal handover 1\n%s\n%s\n%d\n"
	// rotationLinePrefix is formatted as a signature by an unknown key, which other verifiers of signed notes skip.
	// rotationKeyID is that key's placeholder ID.
	rotationLinePrefix = "— outseal.lineage "
	rotationKeyID      = "\x00\x00\x00\x00"
)

// KeyRotation states that NewKey signs for the ledger after its first Size records.
type KeyRotation struct {
	OldKey, NewKey string
	Size           uint64
}

// Sign returns the rotation as a note signed by both keys.
func (r KeyRotation) Sign(from, to note.Signer) ([]byte, error) {
	return note.Sign(&note.Note{Text: fmt.Sprintf(keyRotationFormat, r.OldKey, r.NewKey, r.Size)}, from, to)
}

// verifyKeyRotation parses a rotation note and verifies the signatures of both keys.
func verifyKeyRotation(signed string) (h KeyRotation, err error) {
	if _, err := fmt.Sscanf(signed, keyRotationFormat, &h.OldKey, &h.NewKey, &h.Size); err != nil {
		return h, fmt.Errorf("bad key handover: %w", err)
	}
	for _, key := range []string{h.OldKey, h.NewKey} {
		verifier, err := note.NewVerifier(key)
		if err == nil {
			_, err = note.Open([]byte(signed), note.VerifierList(verifier))
		}
		if err != nil {
			return h, fmt.Errorf("bad key handover: %w", err)
		}
	}
	return h, nil
}

// AppendKeyRotations appends rotations to a signed checkpoint, so that it can be verified with the ledger's first key.
func AppendKeyRotations(signed []byte, rotations []string) []byte {
	if len(rotations) == 0 {
		return signed
	}
	list, _ := json.Marshal(rotations) // Marshaling strings cannot fail.
	return fmt.Appendf(signed, "%s%s\n", rotationLinePrefix, base64.StdEncoding.EncodeToString(append([]byte(rotationKeyID), list...)))
}

// CutKeyRotations is the inverse of AppendKeyRotations.
func CutKeyRotations(signed []byte) (strippedNote []byte, rotations []string) {
	for line := range bytes.Lines(normalizeNote(signed)) {
		encoded, found := bytes.CutPrefix(line, []byte(rotationLinePrefix))
		if !found {
			strippedNote = append(strippedNote, line...)
			continue
		}
		// A corrupt line adds no key, so verification of the note fails later.
		list, _ := base64.StdEncoding.AppendDecode(nil, encoded)
		_ = json.Unmarshal(bytes.TrimPrefix(list, []byte(rotationKeyID)), &rotations)
	}
	return strippedNote, rotations
}

// Key is one of the keys that have signed for a ledger.
type Key struct {
	PublicKey string `json:"key"`
	// MaxSize is the largest checkpoint size that the key may sign.
	MaxSize  uint64 `json:"-"`
	verifier note.Verifier
}

// Origin is the name of the ledger that the key signs for.
func (k Key) Origin() string { return k.verifier.Name() }

// Keyring contains a trusted key, its predecessors and its successors.
type Keyring struct {
	// Keys is sorted oldest first.
	Keys         []Key
	trustedIndex int
}

// NewKeyring builds a keyring from the trusted publicKey and the rotations in signed checkpoints.
func NewKeyring(publicKey string, signed ...[]byte) (*Keyring, error) {
	var notes []string
	for _, s := range signed {
		_, rotations := CutKeyRotations(s)
		notes = append(notes, rotations...)
	}
	slices.Sort(notes)
	return NewKeyringFromRotations(publicKey, slices.Compact(notes))
}

// NewKeyringFromRotations builds a keyring from the trusted publicKey and signed rotations.
func NewKeyringFromRotations(publicKey string, rotations []string) (*Keyring, error) {
	publicKey = strings.TrimSpace(strings.TrimPrefix(publicKey, byteOrderMark))
	from, to := map[string]KeyRotation{}, map[string]KeyRotation{}
	for _, signed := range rotations {
		h, err := verifyKeyRotation(signed)
		if err != nil {
			return nil, err
		}
		from[h.OldKey], to[h.NewKey] = h, h
	}
	keyring := &Keyring{Keys: []Key{{PublicKey: publicKey, MaxSize: math.MaxUint64}}}
	for h, ok := to[publicKey]; ok; h, ok = to[h.OldKey] {
		delete(to, h.NewKey)
		keyring.Keys = slices.Insert(keyring.Keys, 0, Key{PublicKey: h.OldKey, MaxSize: h.Size})
		keyring.trustedIndex++
	}
	for h, ok := from[publicKey]; ok; h, ok = from[h.NewKey] {
		delete(from, h.OldKey)
		keyring.Keys[len(keyring.Keys)-1].MaxSize = h.Size
		keyring.Keys = append(keyring.Keys, Key{PublicKey: h.NewKey, MaxSize: math.MaxUint64})
	}
	for i := range keyring.Keys {
		var err error
		if keyring.Keys[i].verifier, err = note.NewVerifier(keyring.Keys[i].PublicKey); err != nil {
			return nil, errors.New("the key is not a ledger public key, as `outseal key` prints it")
		}
	}
	return keyring, nil
}

// OpenCheckpoint verifies that one of the keys signed the checkpoint, and that its size is within that key's MaxSize.
func (keyring *Keyring) OpenCheckpoint(signed []byte) (Checkpoint, error) {
	c, _, err := keyring.verifyCheckpoint(signed)
	return c, err
}

func (keyring *Keyring) verifyCheckpoint(signed []byte) (c Checkpoint, signer int, err error) {
	for i, key := range slices.Backward(keyring.Keys) {
		n, err := note.Open(normalizeNote(signed), note.VerifierList(key.verifier))
		if _, isUnknownSigner := errors.AsType[*note.UnverifiedNoteError](err); isUnknownSigner {
			continue
		} else if err != nil {
			return c, 0, fmt.Errorf("bad checkpoint: %w", err)
		}
		if c, err = ReadCheckpoint([]byte(n.Text)); err == nil && c.Origin != key.Origin() {
			err = fmt.Errorf("the checkpoint is of the ledger %.100q, and the key signs for %s", c.Origin, key.Origin())
		} else if err == nil && c.Size > key.MaxSize {
			err = fmt.Errorf("the checkpoint covers %d records, but its key was replaced after %d: "+
				"the ledger was restored from a backup, or the old key was misused", c.Size, key.MaxSize)
		}
		return c, i, err
	}
	return c, 0, errors.New("the checkpoint is not signed by this key")
}
