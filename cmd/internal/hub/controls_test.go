package hub

import (
	"errors"
	"reflect"
	"testing"

	"github.com/outseal/outseal/cmd/internal/hub/rpc"
)

func TestSummarizeRepliesSeparatesPendingFromRejected(t *testing.T) {
	replies := []rpc.Reply[int]{{Label: "c", Err: rpc.NewNoResponseError("c")}, {Label: "b", Err: rpc.NewNoResponseError("b")}, {Label: "a"}}
	if err := summarizeReplies(replies).Err(); err != nil {
		t.Errorf("pending replies caused the error %v", err)
	}
	actual := summarizeReplies(append(replies, rpc.Reply[int]{Label: "d", Err: errors.New("disk full")}))
	expected := BroadcastResult{AppliedCount: 1, PendingLedgers: []string{"b", "c"}, RejectionReasons: map[string]string{"d": "disk full"}}
	if !reflect.DeepEqual(actual, expected) || actual.Err() == nil {
		t.Errorf("result = %+v with error %v, expected %+v with an error", actual, actual.Err(), expected)
	}
}
