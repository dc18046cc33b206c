package authorization_test

import (
	"errors"
	"testing"

	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

func TestAuthorizationIsSingleUseAndExpires(t *testing.T) {
	b := gatetest.NewFixture(t, "")
	authorize := func(message string, to mime.Address) {
		grant := authorization.Request{Agent: b.Agent, Envelope: mime.Envelope{From: "agent@corp.example", To: []mime.Address{to}}}
		gatetest.RequireNoError(t, grant.SetMessage([]byte(message)))
		_, err := b.Authorizations.Create(t.Context(), grant)
		gatetest.RequireNoError(t, err)
	}
	authorize(gatetest.ComposeMessage("a@x", gatetest.ExternalAddress, "One."), gatetest.ExternalAddress)
	b.Restart()
	b.SubmitAndExpect("not-as-authorized", gatetest.ComposeMessage("a@x", gatetest.ExternalAddress, "One!"), gatetest.ExternalAddress)
	if id := b.SubmitAndExpect("held new-recipient", gatetest.ComposeMessage("a@x", gatetest.ExternalAddress, "One."), gatetest.ExternalAddress); b.LoadItem(id).Seal != chain.PreAuthorized {
		t.Error("the message is not pre-authorized")
	}
	b.SubmitAndExpect("queued", gatetest.ComposeMessage("b@x", gatetest.InternalAddress, "Two."), gatetest.InternalAddress)

	authorize(gatetest.ComposeMessage("c@x", gatetest.InternalAddress, "Three."), gatetest.InternalAddress)
	b.SubmitAndExpect("held unauthorized", gatetest.ComposeMessage("d@x", gatetest.InternalAddress, "Four."), gatetest.InternalAddress)
	b.AdvanceClock(authorization.DefaultTTL)
	if id := b.SubmitAndExpect("queued", gatetest.ComposeMessage("c@x", gatetest.InternalAddress, "Three."), gatetest.InternalAddress); b.LoadItem(id).Seal != chain.SealedOnReceipt {
		t.Error("an expired authorization matched")
	}
	gatetest.RequireNoError(t, errors.Join(b.RunMaintenance(t.Context()), b.RunMaintenance(t.Context())))
	if expired := b.ListRecords(chain.AuthorizationExpired); len(expired) != 1 {
		t.Errorf("%d expiries are recorded", len(expired))
	}
}
