package chain

import (
	"crypto/rand"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/note"
)

func TestFormatDocumentListsEveryTypeAndField(t *testing.T) {
	page, err := os.ReadFile("../../docs/ledger-format.md")
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, recordType := range Types {
		names = append(names, string(recordType))
	}
	for field := range reflect.TypeFor[Record]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names = append(names, name)
	}
	for _, name := range names {
		if !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("docs/ledger-format.md lacks %s", name)
		}
	}
}

// FuzzKeyRotation also checks that a retired key cannot sign for records after its rotation.
func FuzzKeyRotation(f *testing.F) {
	var keys [2]string
	var signers [2]note.Signer
	for i := range keys {
		secret, public, _ := note.GenerateKey(rand.Reader, "outseal/test")
		signers[i], _ = note.NewSigner(secret)
		keys[i] = public
	}
	rotation, _ := KeyRotation{keys[0], keys[1], 10}.Sign(signers[0], signers[1])
	oversizedCheckpoint, _ := Checkpoint{Origin: "outseal/test", Size: 11}.Sign(signers[0])
	f.Add(AppendKeyRotations(oversizedCheckpoint, []string{string(rotation)}))
	f.Fuzz(func(t *testing.T, signed []byte) {
		if _, err := OpenCheckpoint(signed, keys[1]); err == nil {
			t.Error("the new key accepts a checkpoint that it did not sign")
		}
		keyring, err := NewKeyringFromRotations(keys[0], []string{string(rotation)})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := keyring.OpenCheckpoint(signed); err == nil {
			t.Error("the retired key signed for a later record")
		}
	})
}
