package hub

import (
	"bytes"
	"crypto/rand"
	"testing"

	"golang.org/x/mod/sumdb/note"
)

func TestVerifyLedgerListRequiresHubSignature(t *testing.T) {
	signText := func(text string) (signed []byte, publicKey string) {
		privateKey, publicKey, err := note.GenerateKey(rand.Reader, "hub")
		if err != nil {
			t.Fatal(err)
		}
		signer, err := note.NewSigner(privateKey)
		if err == nil {
			signed, err = note.Sign(&note.Note{Text: text + "\n2027-01-01T00:00:00Z\n{\"id\":7}\n"}, signer)
		}
		if err != nil {
			t.Fatal(err)
		}
		return signed, publicKey
	}
	signed, key := signText(ledgerListHeaderLine)
	if ledgers, err := verifyLedgerList(signed, key); err != nil || len(ledgers) != 1 || ledgers[0].ID != 7 {
		t.Errorf("ledgers = %v, error = %v, expected ledger 7", ledgers, err)
	}
	otherNote, otherKey := signText("another heading")
	for name, input := range map[string]struct {
		signed []byte
		key    string
	}{"edited list": {bytes.Replace(signed, []byte(":7"), []byte(":8"), 1), key}, "wrong key": {signed, otherKey}, "wrong heading": {otherNote, otherKey}} {
		if _, err := verifyLedgerList(input.signed, input.key); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
