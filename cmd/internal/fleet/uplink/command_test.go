package uplink

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"time"
	"uuid"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/fleetsim"
	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/chain"
)

func signRequest[In any](t *testing.T, h *fleetsim.Hub, u *Uplink, command fleet.SignedCommand, in In) fleet.Request {
	t.Helper()
	input, err := json.Marshal(in)
	requireNoError(t, err)
	command.ID, command.Origin = uuid.New(), u.ledger.Signer.Origin()
	request, err := command.Sign(h.Signer, input)
	requireNoError(t, err)
	return request
}

// deliverRequest returns the failure in the response that h receives.
func deliverRequest(t *testing.T, h *fleetsim.Hub, u *Uplink, request fleet.Request) *admin.Failure {
	t.Helper()
	requireNoError(t, u.dispatchRequest(t.Context(), 1, request))
	u.responseGroup.Wait()
	if len(h.Responses) == 0 {
		t.Fatalf("request %s has no response", request.ID)
	}
	return (<-h.Responses).Failure
}

func TestRedeliveredCommandIsAppliedOnceAcrossRestarts(t *testing.T) {
	h, dataDirectory := startMockHub(t), t.TempDir()
	var requests []fleet.Request
	for _, name := range []string{"first start", "restart"} {
		t.Run(name, func(t *testing.T) {
			u := openUplink(t, h, dataDirectory)
			if requests == nil {
				pause := signRequest(t, h, u, fleet.SignedCommand{Op: "pause"}, admin.PauseRequest{})
				requests = []fleet.Request{pause, signRequest(t, h, u, fleet.SignedCommand{Op: "resume"}, admin.PauseRequest{}), pause}
			}
			for _, request := range requests {
				if failure := deliverRequest(t, h, u, request); failure != nil {
					t.Fatal(failure)
				}
			}
			requireRecordCount(t, u, chain.SendingPaused, 1)
			requireRecordCount(t, u, chain.SendingResumed, 1)
			requireRecordCount(t, u, chain.HubCommandApplied, 2)
		})
	}
}

func TestRedeliveredCommandRepeatsItsFailure(t *testing.T) {
	h := startMockHub(t)
	u := openUplink(t, h, t.TempDir())
	for expected, command := range map[error]fleet.SignedCommand{
		admin.ErrExpired:  {Op: "pause", ExpiresAt: time.Now().Add(-time.Minute)},
		egress.ErrInvalid: {Op: "backup"},
	} {
		request := signRequest(t, h, u, command, admin.PauseRequest{})
		first, second := deliverRequest(t, h, u, request), deliverRequest(t, h, u, request)
		if first == nil || !first.Is(expected) || !reflect.DeepEqual(first, second) {
			t.Errorf("%s: failures = %v and %v, expected %v twice", command.Op, first, second, expected)
		}
	}
	requireRecordCount(t, u, chain.HubCommandRejected, 2)
	requireRecordCount(t, u, chain.SendingPaused, 0)
}

func TestForgedCommandDoesNotConsumeItsID(t *testing.T) {
	h := startMockHub(t)
	u := openUplink(t, h, t.TempDir())
	valid := signRequest(t, h, u, fleet.SignedCommand{Op: "pause"}, admin.PauseRequest{})
	forged := valid
	forged.Input = append(slices.Clone(valid.Input), ' ')
	if deliverRequest(t, h, u, forged) == nil {
		t.Error("the forged command succeeded")
	}
	requireRecordCount(t, u, chain.SendingPaused, 0)
	if failure := deliverRequest(t, h, u, valid); failure != nil {
		t.Fatal(failure)
	}
	requireRecordCount(t, u, chain.SendingPaused, 1)
}
