package chain

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
)

// BadRecordError identifies the first record that fails verification.
type BadRecordError struct {
	Seq    uint64
	Reason string
}

func (e *BadRecordError) Error() string { return fmt.Sprintf("record %d %s", e.Seq, e.Reason) }

// Verifier checks records, given in order, against each other and against checkpoints.
type Verifier struct {
	tree             Tree
	headHash         Digest
	checkpoints      []Checkpoint
	checkpointedSize uint64
	// brokenLinkSeq is the record with a mismatched parent hash. Only later input shows whether that record or its
	// predecessor was modified.
	brokenLinkSeq uint64
}

// NewVerifier returns a Verifier that requires the records to agree with every checkpoint.
func NewVerifier(checkpoints ...Checkpoint) *Verifier {
	sorted := slices.SortedFunc(slices.Values(checkpoints), func(a, b Checkpoint) int { return cmp.Compare(a.Size, b.Size) })
	return &Verifier{checkpoints: slices.DeleteFunc(sorted, func(c Checkpoint) bool { return c.Size == 0 })}
}

// ResumeVerifier returns a Verifier for the records that follow those in tree. head is the hash of tree's last record.
func ResumeVerifier(tree Tree, head Digest) *Verifier {
	v := &Verifier{headHash: head}
	v.tree.CopyFrom(&tree)
	return v
}

// Size is the number of records added.
func (v *Verifier) Size() uint64 { return v.tree.Size() }

// Root is the Merkle root of the records added.
func (v *Verifier) Root() Digest { return v.tree.Root() }

// CheckpointedSize is the number of records that a checkpoint has confirmed.
func (v *Verifier) CheckpointedSize() uint64 { return v.checkpointedSize }

// AddRecord checks the next record's line.
func (v *Verifier) AddRecord(line []byte) error {
	expected := v.tree.Size() + 1
	seq, parent, parentOffset, ok := parseLinkFields(line)
	switch {
	case v.brokenLinkSeq != 0:
		return v.newLinkError(ok && parent == v.headHash)
	case !ok:
		return &BadRecordError{expected, "is not a well-formed record"}
	case seq != expected:
		return &BadRecordError{expected, fmt.Sprintf("is missing or out of order: found sequence number %d", seq)}
	case parent != v.headHash:
		v.brokenLinkSeq = seq
		line = slices.Clone(line)
		hex.Encode(line[parentOffset:], v.headHash[:])
	}
	v.headHash = HashRecord(line)
	v.tree.Append(v.headHash, nil)
	for len(v.checkpoints) > 0 && v.checkpoints[0].Size == expected {
		rootMatches := v.checkpoints[0].Root == v.tree.Root()
		if v.brokenLinkSeq != 0 {
			return v.newLinkError(rootMatches)
		}
		if !rootMatches {
			return &BadRecordError{expected, fmt.Sprintf(
				"was changed, or the chain was rewritten from record %d or later: it does not match the signed checkpoint", v.checkpointedSize+1)}
		}
		v.checkpointedSize, v.checkpoints = expected, v.checkpoints[1:]
	}
	return nil
}

// newLinkError reports a broken link. restored means that correcting the parent hash restored the record, so only that field
// was modified; otherwise the predecessor was.
func (v *Verifier) newLinkError(restored bool) error {
	if restored || v.brokenLinkSeq == 1 {
		return &BadRecordError{v.brokenLinkSeq, "was changed: its parent is not the hash of the record before it"}
	}
	return &BadRecordError{v.brokenLinkSeq - 1, "was changed: its hash is not the parent named by the next record"}
}

// Finish returns the errors that are detectable only after the last record.
func (v *Verifier) Finish() error {
	if v.brokenLinkSeq != 0 {
		return v.newLinkError(false)
	}
	if n := len(v.checkpoints); n > 0 {
		return &BadRecordError{v.Size() + 1, fmt.Sprintf(
			"is missing: the records end, but a signed checkpoint covers %d", v.checkpoints[n-1].Size)}
	}
	return nil
}

// VerifyExport verifies every line of export and calls Finish.
func (v *Verifier) VerifyExport(export io.Reader) error {
	lines := bufio.NewScanner(export)
	lines.Buffer(make([]byte, 4*MaxRecordBytes), 0)
	for lines.Scan() {
		line := bytes.TrimSpace(lines.Bytes())
		if v.Size() == 0 {
			line = bytes.TrimPrefix(line, []byte(byteOrderMark))
		}
		if len(line) == 0 {
			continue
		}
		if err := v.AddRecord(line); err != nil {
			return err
		}
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return &BadRecordError{v.Size() + 1, "is longer than any record"}
	} else if err != nil {
		return err
	}
	return v.Finish()
}

// parseLinkFields parses the fixed prefix of line, which is much faster than decoding it. The hash covers the rest.
func parseLinkFields(line []byte) (seq uint64, parent Digest, parentOffset int, ok bool) {
	const uuidLength, digestLength = 36, 2 * len(Digest{})
	rest, ok := bytes.CutPrefix(line, []byte(`{"v":1,"seq":`))
	if !ok {
		return 0, parent, 0, false
	}
	number, rest, _ := bytes.Cut(rest, []byte(`,"id":"`))
	seq, err := strconv.ParseUint(string(number), 10, 64)
	if err != nil || len(rest) < uuidLength {
		return 0, parent, 0, false
	}
	rest, ok = bytes.CutPrefix(rest[uuidLength:], []byte(`","parent":"`))
	ok = ok && len(rest) > digestLength && parent.UnmarshalText(rest[:digestLength]) == nil
	return seq, parent, len(line) - len(rest), ok
}
