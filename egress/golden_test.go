package egress_test

import (
	"reflect"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/event"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/egress/inbound"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/egress/runs"
	"github.com/outseal/outseal/ledger/golden"
	"github.com/outseal/outseal/mime"
)

func TestStoredTypesMatchGolden(t *testing.T) {
	golden.CheckJSON(t, "testdata/stored.txtar", map[string]reflect.Type{
		"table/authorization":      reflect.TypeFor[authorization.Authorization](),
		"table/item":               reflect.TypeFor[item.Item](),
		"table/legal-hold":         reflect.TypeFor[retention.LegalHold](),
		"table/pauses":             reflect.TypeFor[[]queue.Pause](),
		"table/read":               reflect.TypeFor[inbound.Message](),
		"table/run":                reflect.TypeFor[runs.Run](),
		"table/trust":              reflect.TypeFor[approval.TrustedRecipient](),
		"document/call":            reflect.TypeFor[calls.Call](),
		"document/call-pieces":     reflect.TypeFor[[]calls.Segment](),
		"document/departure":       reflect.TypeFor[queue.SendingDetail](),
		"document/envelope":        reflect.TypeFor[item.Envelope](),
		"document/inbound-message": reflect.TypeFor[mime.Message](),
		"document/intake":          reflect.TypeFor[queue.Evaluation](),
		"document/outcome":         reflect.TypeFor[queue.AttemptDetail](),
		"document/rejection":       reflect.TypeFor[event.RejectionDetail](),
		"document/remark":          reflect.TypeFor[egress.DecisionDetail](),
		"document/request":         reflect.TypeFor[gate.RequestDetail](),
		"document/run-inputs":      reflect.TypeFor[runs.Inputs](),
		"document/run-outcome":     reflect.TypeFor[runs.Outcome](),
		"document/run-statement":   reflect.TypeFor[runs.AgentEvent](),
	})
}
