//go:build integration

package rpc_test

import (
	"errors"
	"strings"
	"testing"
	"uuid"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/sync/errgroup"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/cmd/internal/fleetsim"
	"github.com/outseal/outseal/cmd/internal/hub/hubtest"
	"github.com/outseal/outseal/cmd/internal/hub/rpc"
	"github.com/outseal/outseal/cmd/internal/hub/store"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
)

// fixture is a hub with one joined sidecar.
type fixture struct {
	*hubtest.Hub
	t       *testing.T
	client  *rpc.Client
	sidecar *fleetsim.Sidecar
	target  rpc.Target
}

func startFixture(t *testing.T) fixture {
	h := hubtest.Start(t)
	sidecar := h.JoinSidecar(t)
	origin, _, _ := strings.Cut(sidecar.PublicKey, "+")
	return fixture{h, t, &rpc.Client{Store: h.Store}, sidecar, rpc.Target{ID: sidecar.Version, Label: "test/1", Origin: origin}}
}

func (f fixture) queueVote(id uuid.UUID, action approval.Action) (mayBeReleased bool, err error) {
	vote := approval.Decision{ID: id, Action: action}
	err = f.Store.RunTransaction(f.t.Context(), func(tx *store.Tx) (err error) {
		if mayBeReleased, err = rpc.ResolveVoteConflicts(tx, f.target.ID, vote); err != nil {
			return err
		}
		return rpc.QueueRequest(tx, rpc.NewRequest(admin.Decide, nil), []rpc.Target{f.target}, rpc.NewConstantInput(vote))
	})
	return mayBeReleased, err
}

func (f fixture) requireVote(id uuid.UUID, action approval.Action, expectedMayBeReleased bool) {
	f.t.Helper()
	if mayBeReleased, err := f.queueVote(id, action); err != nil || mayBeReleased != expectedMayBeReleased {
		f.t.Fatalf("%s: mayBeReleased = %v, error = %v", action, mayBeReleased, err)
	}
}

func (f fixture) setPaused(isPaused bool, agent string) {
	f.t.Helper()
	hubtest.RequireNoError(f.t, f.Store.RunWithFleetLock(f.t.Context(), func(tx *store.Tx) error {
		if isPaused {
			return rpc.PauseFleet(tx, rpc.NewRequest(admin.Pause, nil), admin.PauseRequest{Agent: agent})
		}
		return rpc.ResumeFleet(tx, rpc.NewRequest(admin.Resume, nil), admin.PauseRequest{Agent: agent})
	}))
}

func (f fixture) deliverRequests(inProgressIDs ...uuid.UUID) []fleet.Request {
	f.t.Helper()
	requests, err := f.client.DeliverRequests(f.t.Context(), f.target.ID, inProgressIDs)
	hubtest.RequireNoError(f.t, err)
	return requests
}

func (f fixture) requireStates(expected ...string) {
	f.t.Helper()
	hubtest.RequireRows(f.t, f.Store, `SELECT state FROM commands ORDER BY n`, expected...)
}

func TestExecuteCommandReturnsDecryptedReply(t *testing.T) {
	f := startFixture(t)
	// The first poll marks the sidecar as online.
	_, err := f.sidecar.Client.PollRequests(t.Context(), f.target.ID, fleet.PollRequest{NoWait: true})
	hubtest.RequireNoError(t, err)
	var reply rpc.Reply[int]
	var group errgroup.Group
	group.Go(func() (err error) {
		reply, err = f.client.ExecuteCommand[int](t.Context(), rpc.NewRequest(admin.Pause, nil), f.target, admin.PauseRequest{})
		return err
	})
	requests, err := f.sidecar.Client.PollRequests(t.Context(), f.target.ID, fleet.PollRequest{})
	hubtest.RequireNoError(t, err)
	hubKey, err := note.NewVerifier(f.Token.HubKey)
	hubtest.RequireNoError(t, err)
	command, _, err := requests[0].Verify(hubKey, f.target.Origin)
	hubtest.RequireNoError(t, err)
	ciphertext, err := command.EncryptResult([]byte("7"))
	hubtest.RequireNoError(t, err)
	hubtest.RequireNoError(t, f.sidecar.Client.SendResponse(t.Context(), f.target.ID, command.ID, fleet.Response{EncryptedResult: ciphertext}))
	hubtest.RequireNoError(t, group.Wait())
	if reply.Result != 7 || reply.Err != nil {
		t.Errorf("reply = %+v, expected result 7", reply)
	}
	f.requireStates("applied")
}

func TestCommandForOfflineSidecarStaysQueued(t *testing.T) {
	f := startFixture(t)
	reply, err := f.client.ExecuteCommand[int](t.Context(), rpc.NewRequest(admin.Pause, nil), f.target, admin.PauseRequest{})
	if err != nil || !errors.Is(reply.Err, rpc.ErrNoResponse) {
		t.Errorf("reply = %+v, error = %v, expected ErrNoResponse in the reply", reply, err)
	}
	f.requireStates("queued")
}
