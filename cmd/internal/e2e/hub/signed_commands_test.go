package hub

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/fleetsim"
	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
)

func startSimulatedHub(t *testing.T) *fleetsim.Hub {
	h, err := fleetsim.StartHub()
	testenv.RequireNoError(t, err)
	t.Cleanup(h.Close)
	return h
}

func signCommand[In any](t *testing.T, h *fleetsim.Hub, o fleet.SignedCommand, in In) fleet.Request {
	input, err := json.Marshal(in)
	testenv.RequireNoError(t, err)
	o.ID = uuid.New()
	request, err := o.Sign(h.Signer, input)
	testenv.RequireNoError(t, err)
	return request
}

// signWithPasskey signs a decision with a key that only the hub has enrolled.
func signWithPasskey(t *testing.T, d approval.Decision) approval.Decision {
	public, private, err := ed25519.GenerateKey(nil)
	testenv.RequireNoError(t, err)
	const site, coseEd25519, presentAndVerified = "hub.example", "\xa4\x01\x01\x03\x27\x20\x06\x21\x58\x20", "\x05\x00\x00\x00\x00"
	a := &passkey.Assertion{
		Key: passkey.Key{ID: []byte("key"), RelyingPartyID: site, PublicKey: append([]byte(coseEd25519), public...)}, EnrolmentSeq: 77, Statements: []chain.Digest{d.BuildStatement().Digest()},
	}
	a.ClientData = fmt.Appendf(nil, `{"type":"webauthn.get","origin":"https://%s","challenge":%q}`, site, base64.RawURLEncoding.EncodeToString(passkey.ComputeChallenge(a.Statements)))
	siteHash, clientHash := sha256.Sum256([]byte(site)), sha256.Sum256(a.ClientData)
	a.AuthenticatorData = append(siteHash[:], presentAndVerified...)
	a.Signature, d.Passkey = ed25519.Sign(private, slices.Concat(a.AuthenticatorData, clientHash[:])), a
	return d
}

func TestSidecarAcceptsOnlyCommandsSignedByItsHub(t *testing.T) {
	t.Parallel()
	h, other := startSimulatedHub(t), startSimulatedHub(t)
	s := testenv.StartServer(t, testenv.DefaultPolicy, "--hub", h.URL, "--hub-token-file", testenv.WriteTempFile(t, "token", h.Token.Encode()))
	key := s.RunCommand("key").RequireSuccess()
	origin, _, _ := strings.Cut(key, "+")
	deliver := func(r fleet.Request) *admin.Failure {
		h.Requests <- r
		return (<-h.Responses).Failure
	}
	id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Offer", "Hello."), testenv.ExternalRecipient)
	seen := s.GetMessage(id)
	vote := approval.Decision{ID: seen.ID, Action: approval.ActionApprove, Binding: seen.Binding, Reviewer: egress.Reviewer{Name: "ana", Source: "hub"}}
	order := fleet.SignedCommand{Origin: origin, Op: "decide", Binding: seen.Binding}
	changed := signCommand(t, h, order, approval.Decision{ID: seen.ID, Action: approval.ActionDeny, Binding: seen.Binding})
	changed.Input = signCommand(t, h, order, vote).Input
	unbound, otherBytes := vote, vote
	unbound.Binding, otherBytes.Binding = chain.Digest{}, seen.PayloadSHA256
	for expected, request := range map[string]fleet.Request{
		"not signed by the hub":   signCommand(t, other, order, vote),
		"not what the hub signed": changed,
		"is for the ledger":       signCommand(t, h, fleet.SignedCommand{Origin: "outseal/other", Op: "decide", Binding: seen.Binding}, vote),
		"expired":                 signCommand(t, h, fleet.SignedCommand{Origin: origin, Op: "decide", Binding: seen.Binding, ExpiresAt: time.Now().Add(-time.Second)}, vote),
		"must name the binding":   signCommand(t, h, fleet.SignedCommand{Origin: origin, Op: "decide"}, unbound),
		"state has changed":       signCommand(t, h, fleet.SignedCommand{Origin: origin, Op: "decide", Binding: otherBytes.Binding}, otherBytes),
		`takes no "backup"`:       signCommand(t, h, fleet.SignedCommand{Origin: origin, Op: "backup"}, vote.Reviewer),
	} {
		if failure := deliver(request); failure == nil || !strings.Contains(failure.Text, expected) {
			t.Errorf("got %v, expected %q", failure, expected)
		}
	}
	if rejected := len(s.ListRecords("--type", "HUB_COMMAND_REJECTED")); rejected != 7 || s.GetMessage(id).State != item.Held {
		t.Fatalf("%d orders were rejected, and the message is %s", rejected, s.GetMessage(id).State)
	}

	// A redelivered command is idempotent and returns its original outcome.
	pause, resume := signCommand(t, h, fleet.SignedCommand{Origin: origin, Op: "pause"}, admin.PauseRequest{}), signCommand(t, h, fleet.SignedCommand{Origin: origin, Op: "resume"}, admin.PauseRequest{})
	missing := signCommand(t, h, order, approval.Decision{ID: uuid.New(), Action: approval.ActionDeny, Binding: seen.Binding})
	for _, request := range []fleet.Request{pause, resume, pause, signCommand(t, h, order, signWithPasskey(t, vote))} {
		if failure := deliver(request); failure != nil || !errors.Is(deliver(missing), egress.ErrNotFound) {
			t.Fatal(failure)
		}
	}
	s.WaitForState(id, item.Sent)
	proof := filepath.Join(t.TempDir(), "proof")
	s.RunCommand("prove", id, "--out", proof).RequireSuccess()
	testenv.AssertContains(t, testenv.RunOutseal(t, "verify", "--proof", proof, "--key", key).RequireSuccess(), "passkey")
	s.RunCommand("verify").RequireSuccess()
}

func TestInvalidHubSettingsAreRejected(t *testing.T) {
	t.Parallel()
	token := testenv.WriteTempFile(t, "token", "osl_SECRET")
	for expected, args := range map[string][]string{
		"hub_token_file is needed": {"--hub", "https://hub.example"},
		"hub is needed":            {"--hub-token-file", token},
		"must be https":            {"--hub", "http://hub.example", "--hub-token-file", token},
		"give a URL":               {"--hub", "hub.example", "--hub-token-file", token},
		"not a whole token":        {"--hub", "http://127.0.0.1:1", "--hub-token-file", token},
	} {
		testenv.RunOutseal(t, testenv.NewServer(t, "", args...).BuildServeArgs()...).AssertFailure(2, expected)
	}
	serve := []string{"hub", "serve", "--database", "postgres://ana:SECRET@[bad"}
	testenv.RunOutseal(t, append(serve, "--limit-window", "0s")...).AssertFailure(2, "--limit-window")
	testenv.RunOutseal(t, append(serve, "--operators", testenv.WriteTempFile(t, "ops.yaml", "operators: [{name: ops, role: admin}]"))...).AssertFailure(2, "ops.yaml:1", "a token of its own")
	if r := testenv.RunOutseal(t, serve...); r.ExitCode != 1 || strings.Contains(r.Stderr, "SECRET") {
		t.Errorf("exit %d: %s", r.ExitCode, r.Stderr)
	}
	testenv.RunOutseal(t, "hub", "holds").AssertFailure(2, "--database")
}
