package chain

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
)

func verifyLines(lines [][]byte, c Checkpoint) error {
	return NewVerifier(c).VerifyExport(bytes.NewReader(bytes.Join(lines, []byte("\n"))))
}

func TestVerifierReportsModifiedRecord(t *testing.T) {
	const n = 12
	lines, checkpoint := buildChain(t, n)
	if err := verifyLines(lines, checkpoint); err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		index, tampered := random.IntN(n), slices.Clone(lines)
		switch kind := random.IntN(8); {
		case kind == 0:
			tampered = slices.Delete(tampered, index, index+1)
		case kind == 1:
			tampered = slices.Insert(tampered, index, lines[(index+1+random.IntN(n-1))%n])
		case kind == 2 && index < n-1:
			other := index + 1 + random.IntN(n-1-index)
			tampered[index], tampered[other] = tampered[other], tampered[index]
		default:
			tampered[index] = bytes.Clone(lines[index])
			for i := random.IntN(len(lines[index])); tampered[index][i] == lines[index][i]; {
				tampered[index][i] = `0123456789abcdefABCDEF",`[random.IntN(24)]
			}
		}
		err := verifyLines(tampered, checkpoint)
		if bad, ok := errors.AsType[*BadRecordError](err); !ok || bad.Seq != uint64(index+1) {
			t.Fatalf("record %d was changed, and the verifier said: %v\n%s", index+1, err, bytes.Join(tampered, []byte("\n")))
		}
	}
}

func TestVerifierRejectsRewrittenChain(t *testing.T) {
	_, checkpoint := buildChain(t, 8)
	rewritten, _ := buildChain(t, 9)
	if verifyLines(rewritten, checkpoint) == nil {
		t.Error("another chain verified")
	}
}

func FuzzVerifier(f *testing.F) {
	lines, checkpoint := buildChain(f, 3)
	f.Add(bytes.Join(lines, []byte("\n")))
	f.Fuzz(func(t *testing.T, export []byte) {
		if NewVerifier(checkpoint).VerifyExport(bytes.NewReader(export)) != nil {
			return
		}
		for _, line := range lines {
			if !bytes.Contains(export, line) {
				t.Fatalf("an export without %s verified", line)
			}
		}
	})
}
