package chain

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/transparency-dev/formats/log"
	cosig "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"
)

// Checkpoint commits to the first Size records of the ledger named Origin.
type Checkpoint struct {
	Origin string `json:"origin"`
	Size   uint64 `json:"size"`
	Root   Digest `json:"root"`
}

// Sign returns the checkpoint as a C2SP signed note.
func (c Checkpoint) Sign(signer note.Signer) ([]byte, error) {
	body := log.Checkpoint{Origin: c.Origin, Size: c.Size, Hash: c.Root[:]}.Marshal()
	return note.Sign(&note.Note{Text: string(body)}, signer)
}

// OpenCheckpoint verifies a signed note against publicKey or a successor key, and returns its checkpoint.
func OpenCheckpoint(signed []byte, publicKey string) (Checkpoint, error) {
	checkpoints, err := OpenCheckpoints([][]byte{signed}, publicKey)
	if err != nil {
		return Checkpoint{}, err
	}
	return checkpoints[0], nil
}

// OpenCheckpoints is OpenCheckpoint for several notes. A key older than publicKey may be compromised, so its notes are
// accepted only together with a newer key's note of at least the same size.
func OpenCheckpoints(signed [][]byte, publicKey string) ([]Checkpoint, error) {
	keyring, err := NewKeyring(publicKey, signed...)
	if err != nil {
		return nil, err
	}
	checkpoints := make([]Checkpoint, len(signed))
	var trustedKeySize, olderKeySize uint64
	for i := range signed {
		var signer int
		if checkpoints[i], signer, err = keyring.verifyCheckpoint(signed[i]); err != nil {
			return nil, err
		}
		if signer < keyring.trustedIndex {
			olderKeySize = max(olderKeySize, checkpoints[i].Size)
		} else {
			trustedKeySize = max(trustedKeySize, checkpoints[i].Size)
		}
	}
	if olderKeySize > trustedKeySize {
		return nil, errors.New("the checkpoint is signed by a key that this key replaced; give the older key")
	}
	return checkpoints, nil
}

// ReadCheckpoint parses a signed note without verifying its signature.
func ReadCheckpoint(signed []byte) (Checkpoint, error) {
	var body log.Checkpoint
	if _, err := body.Unmarshal(normalizeNote(signed)); err != nil {
		return Checkpoint{}, fmt.Errorf("bad checkpoint: %w", err)
	}
	if len(body.Hash) != len(Digest{}) {
		return Checkpoint{}, errors.New("bad checkpoint: its root is not a SHA-256 digest")
	}
	return Checkpoint{Origin: body.Origin, Size: body.Size, Root: Digest(body.Hash)}, nil
}

// Cosignature is a witness's attestation that a checkpoint is consistent with all checkpoints it previously observed.
type Cosignature struct {
	Witness string    `json:"witness"`
	Time    time.Time `json:"time"`
}

// OpenCosignature verifies and returns the C2SP cosignature by witnessKey.
func OpenCosignature(signed []byte, witnessKey string) (Cosignature, error) {
	verifier, err := NewWitnessVerifier(witnessKey)
	if err != nil {
		return Cosignature{}, err
	}
	n, err := note.Open(normalizeNote(signed), note.VerifierList(verifier))
	if err != nil {
		return Cosignature{}, fmt.Errorf("the checkpoint is not cosigned by the witness %s", verifier.Name())
	}
	timestamp, err := cosig.CoSigV1Timestamp(n.Sigs[0])
	return Cosignature{verifier.Name(), timestamp.UTC()}, err
}

// NewWitnessVerifier parses a witness's public key.
func NewWitnessVerifier(key string) (note.Verifier, error) {
	verifier, err := cosig.NewVerifierForCosignatureV1(strings.TrimSpace(key))
	if err != nil {
		return nil, fmt.Errorf("%.100q is not a witness's public key, NAME+ID+KEY: %w", key, err)
	}
	return verifier, nil
}

const byteOrderMark = "\uFEFF"

// normalizeNote reverts the BOM, white space and CRLF changes of editors and mail clients. The signature is verified against
// the result.
func normalizeNote(saved []byte) []byte {
	text := bytes.TrimSpace(bytes.TrimPrefix(saved, []byte(byteOrderMark)))
	return append(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), '\n')
}
