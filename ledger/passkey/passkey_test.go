package passkey

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"github.com/go-webauthn/webauthn/protocol/webauthncbor"
	"github.com/go-webauthn/webauthn/protocol/webauthncose"
)

const testRelyingPartyID = "seal.example"

var testChallenge = []byte("challenge")

// ceremonyParams holds the values that a browser and an authenticator put into a response.
type ceremonyParams struct {
	ceremonyType, origin, relyingPartyID, extraClientData string
	challenge                                             []byte
	flags                                                 byte
}

func requireValue[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func encodeCOSEKey(signer crypto.Signer) []byte {
	switch key := signer.Public().(type) {
	case *ecdsa.PublicKey:
		point := requireValue(key.Bytes())
		return requireValue(webauthncbor.Marshal(webauthncose.EC2PublicKeyData{
			KeyType: 2, Algorithm: -7, Curve: 1, XCoord: point[1:33], YCoord: point[33:],
		}))
	case *rsa.PublicKey:
		return requireValue(webauthncbor.Marshal(webauthncose.RSAPublicKeyData{
			KeyType: 3, Algorithm: -257, Modulus: key.N.Bytes(), Exponent: []byte{1, 0, 1},
		}))
	}
	return requireValue(webauthncbor.Marshal(webauthncose.OKPPublicKeyData{
		KeyType: 1, Algorithm: -8, Curve: 6, XCoord: signer.Public().(ed25519.PublicKey),
	}))
}

// buildResponse sets the fields of both registration and assertion responses, for the key with the ID "k".
func (c ceremonyParams) buildResponse(signer crypto.Signer) Response {
	siteHash := sha256.Sum256([]byte(c.relyingPartyID))
	r := Response{
		ClientData:        fmt.Appendf(nil, `{"type":%q,"challenge":%q,"origin":%q%s}`, c.ceremonyType, encodeBase64URL(c.challenge), c.origin, c.extraClientData),
		AuthenticatorData: append(siteHash[:], c.flags, 0, 0, 0, 0),
	}
	attestedData := slices.Concat(r.AuthenticatorData, make([]byte, 16), []byte{0, 1, 'k'}, encodeCOSEKey(signer))
	attestedData[sha256.Size] |= 0x40
	r.Attestation = requireValue(webauthncbor.Marshal(struct {
		Format string `cbor:"fmt"`
		Data   []byte `cbor:"authData"`
	}{"none", attestedData}))
	clientHash := sha256.Sum256(r.ClientData)
	signed, hash := slices.Concat(r.AuthenticatorData, clientHash[:]), crypto.Hash(0)
	if _, isEd25519 := signer.(ed25519.PrivateKey); !isEd25519 {
		digest := sha256.Sum256(signed)
		signed, hash = digest[:], crypto.SHA256
	}
	r.Signature = requireValue(signer.Sign(rand.Reader, signed, hash))
	return r
}

func newValidCeremony(kind string) ceremonyParams {
	return ceremonyParams{ceremonyType: kind, origin: "https://" + testRelyingPartyID + ":8443", relyingPartyID: testRelyingPartyID, challenge: testChallenge, flags: 0x05}
}

var testEd25519Key = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

func TestVerificationAcceptsOnlyValidCeremony(t *testing.T) {
	for _, signer := range []crypto.Signer{requireValue(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), testEd25519Key, requireValue(rsa.GenerateKey(rand.Reader, 2048))} {
		key, err := VerifyRegistration(testRelyingPartyID, []byte("k"), newValidCeremony("webauthn.create").buildResponse(signer), testChallenge)
		if err == nil {
			err = key.VerifySignature(newValidCeremony("webauthn.get").buildResponse(signer), testChallenge)
		}
		if err != nil {
			t.Fatalf("%T: %v", signer, err)
		}
		for name, alter := range map[string]func(*ceremonyParams){
			"another kind":      func(c *ceremonyParams) { c.ceremonyType = "payment.get" },
			"another challenge": func(c *ceremonyParams) { c.challenge = []byte("other") },
			"a subdomain":       func(c *ceremonyParams) { c.origin = "https://app." + testRelyingPartyID },
			"another site":      func(c *ceremonyParams) { c.relyingPartyID = "other.example" },
			"a frame":           func(c *ceremonyParams) { c.extraClientData = `,"crossOrigin":true` },
			"no PIN":            func(c *ceremonyParams) { c.flags = 0x01 },
			"nobody present":    func(c *ceremonyParams) { c.flags = 0x04 },
		} {
			create, get := newValidCeremony("webauthn.create"), newValidCeremony("webauthn.get")
			alter(&create)
			alter(&get)
			if _, err := VerifyRegistration(testRelyingPartyID, []byte("k"), create.buildResponse(signer), testChallenge); err == nil || key.VerifySignature(get.buildResponse(signer), testChallenge) == nil {
				t.Errorf("%T: accepted with %s", signer, name)
			}
		}
	}
}

// A proof is untrusted input, so every field of an assertion is fuzzed.
func FuzzVerifySignature(f *testing.F) {
	signed := newValidCeremony("webauthn.get").buildResponse(testEd25519Key)
	f.Add(encodeCOSEKey(testEd25519Key), signed.ClientData, signed.AuthenticatorData, signed.Signature)
	f.Fuzz(func(t *testing.T, public, client, data, signature []byte) {
		err := Key{[]byte("k"), testRelyingPartyID, public}.VerifySignature(Response{ClientData: client, AuthenticatorData: data, Signature: signature}, testChallenge)
		if slices.Equal(public, encodeCOSEKey(testEd25519Key)) && (err == nil) != (slices.Equal(client, signed.ClientData) &&
			slices.Equal(data, signed.AuthenticatorData) && slices.Equal(signature, signed.Signature)) {
			t.Errorf("the check gave %v", err)
		}
	})
}
