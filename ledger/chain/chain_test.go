package chain

import (
	"crypto/rand"
	"encoding/json"
	"strings"
	"testing"
	"uuid"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"
	"golang.org/x/mod/sumdb/note"
)

// buildChain returns n hash-linked record lines and their checkpoint.
func buildChain(t testing.TB, n int) ([][]byte, Checkpoint) {
	var lines [][]byte
	var tree Tree
	var head Digest
	for seq := range uint64(n) {
		line, err := json.Marshal(Record{Version: Version, Seq: seq + 1, ID: uuid.New(), Parent: head, Type: MessageSent, Actor: SystemActor})
		if err != nil {
			t.Fatal(err)
		}
		head, lines = HashRecord(line), append(lines, line)
		tree.Append(head, nil)
	}
	return lines, Checkpoint{Origin: "test", Size: tree.Size(), Root: tree.Root()}
}

func TestTreeMatchesReferenceImplementation(t *testing.T) {
	lines, _ := buildChain(t, 130)
	oracle, subtrees := testonly.New(rfc6962.DefaultHasher), map[Subtree]Digest{}
	var tree Tree
	for i, line := range lines {
		oracle.AppendData(line)
		subtrees[Subtree{0, uint64(i)}] = HashRecord(line)
		tree.Append(HashRecord(line), func(s Subtree, root Digest) { subtrees[s] = root })
		loaded, err := LoadTree(tree.Size(), func(s Subtree) (Digest, error) { return subtrees[s], nil })
		if expected := Digest(oracle.Hash()); err != nil || tree.Root() != expected || loaded.Root() != expected {
			t.Fatalf("size %d: roots %s and %s, expected %s (%v)", i+1, tree.Root(), loaded.Root(), expected, err)
		}
	}
}

func TestOpenCheckpointRejectsWrongKeyOrModifiedText(t *testing.T) {
	secret, public, _ := note.GenerateKey(rand.Reader, "test")
	_, other, _ := note.GenerateKey(rand.Reader, "test")
	signer, _ := note.NewSigner(secret)
	_, expected := buildChain(t, 5)
	signed, err := expected.Sign(signer)
	if err != nil {
		t.Fatal(err)
	}
	if actual, err := OpenCheckpoint(signed, public+"\r\n"); err != nil || actual.Size != expected.Size || actual.Root != expected.Root {
		t.Errorf("got %+v, %v", actual, err)
	}
	if _, err := OpenCheckpoint(signed, other); err == nil {
		t.Error("another key verified it")
	}
	if _, err := OpenCheckpoint([]byte(strings.Replace(string(signed), "\n5\n", "\n4\n", 1)), public); err == nil {
		t.Error("a changed size verified")
	}
}

func TestExtractFieldIgnoresFieldSyntaxInValues(t *testing.T) {
	line, _ := json.Marshal(Record{Actor: `x","agent":"forged`, Agent: "real"})
	if actual := string(ExtractField(line, "agent")); actual != "real" {
		t.Errorf("got %q", actual)
	}
	if actual := ExtractField(line, "run"); len(actual) != 0 {
		t.Errorf("an absent field is %q", actual)
	}
}
