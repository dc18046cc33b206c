package inbound_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/egress/inbound"
	"github.com/outseal/outseal/ledger"
)

func TestConfiguredCredentialIsNotStoredFromInboundOrApproval(t *testing.T) {
	const credential = "vK8q2LmZx7Tp4RwY"
	b := gatetest.NewFixture(t, "")
	b.Credentials.Register("upstream_password", credential)
	id, err := b.Inbound.Record(t.Context(), inbound.Report{Caller: egress.Caller{Agent: b.Agent}, Raw: []byte(gatetest.ComposeMessage("a@corp.example", gatetest.InternalAddress, "Try "+credential))})
	gatetest.RequireNoError(t, err)
	gatetest.RequireNoError(t, b.Ledger.View(func(r *ledger.Reader) error {
		data, err := r.ReadContent(r.ListContent(id)[0])
		if stored := string(data); strings.Contains(stored, credential) || !strings.Contains(stored, "Try ") {
			t.Errorf("the stored mail is %s", stored)
		}
		return err
	}))
	if _, err := b.Approvals.RequestApproval(t.Context(), egress.Caller{Agent: b.Agent}, approval.Request{Summary: "Try " + credential}); !errors.Is(err, egress.ErrInvalid) {
		t.Errorf("an approval request with the credential returned %v, expected ErrInvalid", err)
	}
}
