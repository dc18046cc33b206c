package evidence

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"slices"
	"testing"
	"uuid"

	"github.com/go-webauthn/webauthn/protocol/webauthncbor"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
)

// The COSE algorithms of passkeys.
const es256, edDSA, rs256 = -7, -8, -257

var passkeyHashes = map[int]crypto.Hash{es256: crypto.SHA256, edDSA: 0, rs256: crypto.SHA256}

func newPasskey(t testing.TB, algorithm int) (private crypto.Signer, public []byte) {
	var labels map[int]any
	switch algorithm {
	case es256:
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		testenv.RequireNoError(t, err)
		point, err := key.PublicKey.Bytes()
		testenv.RequireNoError(t, err)
		private, labels = key, map[int]any{1: 2, -1: 1, -2: point[1:33], -3: point[33:]}
	case edDSA:
		point, key, err := ed25519.GenerateKey(rand.Reader)
		testenv.RequireNoError(t, err)
		private, labels = key, map[int]any{1: 1, -1: 6, -2: []byte(point)}
	default:
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		testenv.RequireNoError(t, err)
		private, labels = key, map[int]any{1: 3, -1: key.N.Bytes(), -2: []byte{1, 0, 1}}
	}
	labels[3] = algorithm
	public, err := webauthncbor.Marshal(labels)
	testenv.RequireNoError(t, err)
	return private, public
}

// approveWithPasskey enrolls a new passkey for enrolledBy, and records an approval of held message id signed with that
// passkey as approvedBy. The two users may be the same.
func approveWithPasskey(s *testenv.Server, id string, algorithm int, enrolledBy, approvedBy string) {
	const site = "console.corp.example"
	t := s.T
	private, public := newPasskey(t, algorithm)
	a := &passkey.Assertion{Key: passkey.Key{ID: []byte{1}, RelyingPartyID: site, PublicKey: public}}
	d := approval.Decision{ID: uuid.MustParse(id), Action: approval.ActionApprove, Reviewer: egress.Reviewer{Name: approvedBy, Source: "console"}, Passkey: a}

	s.Stop()
	l, err := ledger.Open(s.DataDirectory, ledger.Options{})
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, l.Update(t.Context(), func(tx *ledger.Tx) error {
		r := chain.Record{ID: ledger.NewID(), Type: chain.PasskeyEnrolled, Actor: "user:" + enrolledBy}
		r.DetailSHA256 = tx.PutSmallContent(r.ID, a.Key.EncodeDocument())
		it, err := queue.LoadItem(&tx.Reader, d.ID)
		a.EnrolmentSeq, d.Binding = tx.Append(r).Seq, it.Binding()
		return err
	}))
	a.Statements = []chain.Digest{d.BuildStatement().Digest()}
	challenge := base64.RawURLEncoding.EncodeToString(passkey.ComputeChallenge(a.Statements))
	a.ClientData = fmt.Appendf(nil, `{"type":"webauthn.get","challenge":%q,"origin":"https://%s"}`, challenge, site)
	siteDigest, clientDigest := chain.Sum([]byte(site)), chain.Sum(a.ClientData)
	a.AuthenticatorData = slices.Concat(siteDigest[:], []byte{0x05, 0, 0, 0, 1})
	a.Signature, err = crypto.SignMessage(private, rand.Reader, slices.Concat(a.AuthenticatorData, clientDigest[:]), passkeyHashes[algorithm])
	testenv.RequireNoError(t, err)
	g, err := core.NewServices(l, gate.Options{}, nil)
	testenv.RequireNoError(t, err)
	_, err = g.Approvals.ApplyDecision(t.Context(), d)
	testenv.RequireNoError(t, err)
	testenv.RequireNoError(t, l.Close())
	s.Start()
	s.WaitForState(id, item.Sent)
}

func TestProofIdentifiesPasskeyOwner(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	id := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Offer", "Hello"), testenv.ExternalRecipient)
	approveWithPasskey(s, id, es256, "ana", "ana")
	check := []string{"verify", "--proof", writeProofFile(s, id), "--key", getPublicKey(s)}
	testenv.AssertContains(t, testenv.RunOutseal(t, check...).RequireSuccess(), "The passkey of ana signed", "console.corp.example")
	testenv.AssertContains(t, testenv.RunOutseal(t, append(check, "--json")...).RequireSuccess(), `"name":"ana"`)

	id = s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Other", "Hello again"), testenv.ExternalRecipient)
	approveWithPasskey(s, id, edDSA, "ana", "bo")
	s.RunCommand("prove", id).AssertFailure(1, "not one that bo enrolled")
}
