package fleet

import (
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"uuid"

	"golang.org/x/mod/sumdb/note"
)

func generateHubKey(t *testing.T) (note.Signer, note.Verifier) {
	t.Helper()
	privateKey, publicKey, keyErr := note.GenerateKey(rand.Reader, "hub")
	signer, signerErr := note.NewSigner(privateKey)
	verifier, verifierErr := note.NewVerifier(publicKey)
	if err := errors.Join(keyErr, signerErr, verifierErr); err != nil {
		t.Fatal(err)
	}
	return signer, verifier
}

func TestVerifyRejectsAlteredRequests(t *testing.T) {
	signer, verifier := generateHubKey(t)
	otherSigner, _ := generateHubKey(t)
	signRequest := func(signer note.Signer, origin string) Request {
		request, err := SignedCommand{ID: uuid.New(), Origin: origin, Op: "pause"}.Sign(signer, []byte("{}"))
		if err != nil {
			t.Fatal(err)
		}
		return request
	}
	valid := signRequest(signer, "ledger")
	if command, input, err := valid.Verify(verifier, "ledger"); err != nil || command.Op != "pause" || string(input) != "{}" {
		t.Errorf("command = %+v, input = %q, error = %v", command, input, err)
	}
	for name, request := range map[string]Request{
		"wrong signer":     signRequest(otherSigner, "ledger"),
		"wrong origin":     signRequest(signer, "other"),
		"wrong ID":         {uuid.New(), valid.SignedNote, valid.Input},
		"wrong salt":       {valid.ID, valid.SignedNote, signRequest(signer, "ledger").Input},
		"edited operation": {valid.ID, strings.Replace(valid.SignedNote, "pause", "erase", 1), valid.Input},
	} {
		if _, _, err := request.Verify(verifier, "ledger"); err == nil {
			t.Errorf("a request with the %s was accepted", name)
		}
	}
}
