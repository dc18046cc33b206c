// Package passkey verifies WebAuthn signatures on decisions, in the console and in proofs. It needs no storage or
// network.
package passkey

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/protocol/webauthncose"
)

// Key is the public key of a passkey.
type Key struct {
	ID []byte `json:"id"`
	// RelyingPartyID is the host name that the passkey is registered for.
	RelyingPartyID string `json:"site"`
	// PublicKey is a COSE key.
	PublicKey []byte `json:"public_key"`
}

// maxKeyBytes fits an 8192-bit RSA key.
const maxKeyBytes = 1100

// EncodeDocument returns the detail of the key's PASSKEY_ENROLLED record. It has no salt, so its digest can be recomputed
// from the key alone.
func (k Key) EncodeDocument() []byte {
	document, _ := json.Marshal(k) // Marshaling bytes and strings cannot fail.
	return document
}

// Response is what a browser returns from a ceremony: an attestation for a new
// key, or else authenticator data and a signature.
type Response struct {
	ClientData        []byte `json:"client_data"`
	Attestation       []byte `json:"attestation,omitempty"`
	AuthenticatorData []byte `json:"authenticator_data,omitempty"`
	Signature         []byte `json:"signature,omitempty"`
}

func (r Response) parseClientData() (c protocol.CollectedClientData) {
	if json.Unmarshal(r.ClientData, &c) != nil {
		return protocol.CollectedClientData{}
	}
	return c
}

// Origin returns the unverified origin in the client data.
func (r Response) Origin() string { return r.parseClientData().Origin }

// Challenge returns the unverified challenge in the client data.
func (r Response) Challenge() []byte {
	challenge, _ := base64.RawURLEncoding.DecodeString(r.parseClientData().Challenge)
	return challenge
}

// getAllowedOrigins accepts any port of relyingPartyID, since a proof's verifier does not know the console's port.
func (r Response) getAllowedOrigins(relyingPartyID string) []string {
	if origin, err := url.Parse(r.Origin()); err == nil && origin.Hostname() == relyingPartyID {
		return []string{r.Origin()}
	}
	return nil
}

func newCredential(id []byte) protocol.PublicKeyCredential {
	return protocol.PublicKeyCredential{
		ID: encodeBase64URL(id), Type: string(protocol.PublicKeyCredentialType), RawID: id,
	}
}

var encodeBase64URL = base64.RawURLEncoding.EncodeToString

// Both ceremonies require a same-origin page, and a PIN or biometric check.
const allowCrossOrigin, requireUserVerification, requireUserPresence = false, true, true

var allowedAlgorithms = []protocol.CredentialParameter{
	{Algorithm: webauthncose.AlgES256}, {Algorithm: webauthncose.AlgEdDSA}, {Algorithm: webauthncose.AlgRS256},
}

// VerifyRegistration verifies the response r to challenge and returns the new key. No vendor attestation is required: the
// key is trusted because an authenticated user enrols it.
func VerifyRegistration(relyingPartyID string, id []byte, r Response, challenge []byte) (Key, error) {
	response := protocol.CredentialCreationResponse{PublicKeyCredential: newCredential(id)}
	response.AttestationResponse.ClientDataJSON, response.AttestationResponse.AttestationObject = r.ClientData, r.Attestation
	parsed, err := response.Parse()
	if err != nil {
		return Key{}, wrapProtocolError(err)
	}
	if _, err := parsed.Verify(context.Background(), encodeBase64URL(challenge), relyingPartyID, r.getAllowedOrigins(relyingPartyID), nil, nil, protocol.TopOriginExplicitVerificationMode,
		allowCrossOrigin, requireUserVerification, requireUserPresence, nil, allowedAlgorithms, protocol.AttestationPolicy{}, protocol.SignaturePolicy{}); err != nil {
		return Key{}, wrapProtocolError(err)
	}
	key := Key{id, relyingPartyID, parsed.Response.AttestationObject.AuthData.AttData.CredentialPublicKey}
	if _, err := webauthncose.ParsePublicKey(key.PublicKey); err != nil || len(key.PublicKey) > maxKeyBytes {
		return Key{}, errors.New("the passkey's public key is malformed")
	}
	return key, nil
}

// VerifySignature verifies that r is the key's signature over challenge.
func (k Key) VerifySignature(r Response, challenge []byte) error {
	switch {
	case len(k.PublicKey) > maxKeyBytes:
		return errors.New("the passkey's public key is malformed")
	case r.parseClientData().Challenge != encodeBase64URL(challenge):
		return errors.New("the passkey signed something else")
	}
	response := protocol.CredentialAssertionResponse{PublicKeyCredential: newCredential(k.ID)}
	signed := &response.AssertionResponse
	signed.ClientDataJSON, signed.AuthenticatorData, signed.Signature = r.ClientData, r.AuthenticatorData, r.Signature
	parsed, err := response.Parse()
	if err == nil {
		err = parsed.Verify(encodeBase64URL(challenge), k.RelyingPartyID, "", r.getAllowedOrigins(k.RelyingPartyID), nil, nil, protocol.TopOriginExplicitVerificationMode,
			allowCrossOrigin, requireUserVerification, requireUserPresence, k.PublicKey, protocol.SignaturePolicy{})
	}
	return wrapProtocolError(err)
}

// wrapProtocolError adds the cause, which the library omits from the error text.
func wrapProtocolError(err error) error {
	protocolErr, ok := errors.AsType[*protocol.Error](err)
	switch {
	case !ok:
		return err
	case protocolErr.Type == protocol.ErrAssertionSignature.Type:
		return errors.New("the passkey's signature is wrong")
	case protocolErr.DevInfo == "":
		return fmt.Errorf("the passkey's response is not valid: %s", protocolErr.Details)
	}
	return fmt.Errorf("the passkey's response is not valid: %s (%.200q)", protocolErr.Details, protocolErr.DevInfo)
}
