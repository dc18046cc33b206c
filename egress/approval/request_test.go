package approval_test

import (
	"strings"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/gatetest"
)

func TestApprovalMasksUncertainSecrets(t *testing.T) {
	const password = "S3cr3tPazz91"
	b := gatetest.NewFixture(t, "")
	request := approval.Request{Summary: "Deploy", Evidence: []byte(`{"diff":"+url = postgres://app:` + password + `@db/x"}`)}
	it, err := b.Approvals.RequestApproval(t.Context(), egress.Caller{Agent: b.Agent}, request)
	gatetest.RequireNoError(t, err)
	if stored := b.ReadOwnedContent(it.ID); strings.Contains(stored, password) || !strings.Contains(stored, "@db/x") {
		t.Errorf("the stored proposal is %s", stored)
	}
}
