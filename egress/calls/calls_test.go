package calls

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type storeFixture struct {
	t           *testing.T
	ledger      *ledger.Ledger
	cache       ConversationCache
	storedBytes int64
}

func newStoreFixture(t *testing.T) *storeFixture {
	l, err := ledger.Open(t.TempDir(), ledger.Options{CreateIfMissing: true})
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, l.Close()) })
	return &storeFixture{t: t, ledger: l}
}

func newTurn(text string) Segment {
	return Segment{Field: "messages", IsTurn: true, JSON: json.RawMessage(`"` + text + `"`)}
}

var systemSegment = Segment{Field: "system", JSON: json.RawMessage(`"Be brief."`)}

func (s *storeFixture) addCall(agent string, pieces ...Segment) *Call {
	e := PendingRecord{ID: ledger.NewOwnerID(chain.ClassContext), Agent: agent, RequestTime: s.ledger.Now()}
	summary, newPieces := s.cache.PlanLayout(&e.Call, pieces, true)
	var err error
	e.NewSegments, err = StageDocument(s.ledger, e.ID, newPieces)
	requireNoError(s.t, err)
	defer e.NewSegments.Release(s.ledger)
	e.Layout.NewSegmentsSHA256 = e.NewSegments.Digest
	size, err := e.AppendRecord(s.ledger)
	requireNoError(s.t, err)
	s.storedBytes += size
	s.cache.Add(summary)
	return &e.Call
}

func (s *storeFixture) loadContext(call *Call) (pieces []Segment) {
	requireNoError(s.t, s.ledger.View(func(r *ledger.Reader) (err error) {
		pieces, err = LoadContext(r, call)
		return err
	}))
	return pieces
}

func TestStoredContextsRoundTrip(t *testing.T) {
	s, random := newStoreFixture(t), rand.New(rand.NewPCG(1, 2))
	conversations, sent := make([][]Segment, 5), map[*Call][]Segment{}
	for range 200 {
		n := random.IntN(len(conversations))
		// A small value range produces duplicate turns within and across conversations.
		turns := append(slices.Clone(conversations[n]), newTurn(fmt.Sprint(random.IntN(12))))
		switch index := random.IntN(len(turns)); random.IntN(8) {
		case 0:
			turns = turns[index:]
		case 1:
			turns[index] = newTurn("edited")
		case 2:
			turns = slices.Clone(conversations[random.IntN(len(conversations))])
		}
		conversations[n] = turns
		pieces := append([]Segment{systemSegment}, turns...)
		sent[s.addCall("a", pieces...)] = pieces
	}
	for call, expected := range sent {
		if actual := s.loadContext(call); !reflect.DeepEqual(actual, expected) {
			t.Fatalf("got %v, expected %v", actual, expected)
		}
	}
}

func TestMovingCacheControlKeepsStorageBounded(t *testing.T) {
	s, size := newStoreFixture(t), 0
	pieces := []Segment{systemSegment}
	for n := range 100 {
		text := strings.Repeat(fmt.Sprintf("%3d ", n), 250)
		s.addCall("a", append(pieces, newTurn(text+"cache_control"))...)
		pieces, size = append(pieces, newTurn(text), newTurn(fmt.Sprint("reply ", n))), size+len(text)
	}
	if s.storedBytes > 3*int64(size) {
		t.Errorf("%d bytes for a context of %d", s.storedBytes, size)
	}
}

func TestSegmentsAreSharedOnlyWithinConversation(t *testing.T) {
	s := newStoreFixture(t)
	first := s.addCall("a", systemSegment, newTurn("one"))
	for name, call := range map[string]*Call{"agent": s.addCall("b", systemSegment, newTurn("one")), "conversation": s.addCall("a", systemSegment, newTurn("two"))} {
		if call.Layout.BaseCallID == first.ID {
			t.Errorf("another %s depends on the first call", name)
		}
	}
	next := s.addCall("a", systemSegment, newTurn("one"), newTurn("more"))
	requireNoError(t, s.ledger.Update(t.Context(), func(tx *ledger.Tx) error {
		tx.EraseContent(first.ID, chain.Record{})
		return nil
	}))
	if actual := s.loadContext(next); !reflect.DeepEqual(actual, []Segment{{IsMissing: true}, {IsMissing: true}, newTurn("more")}) {
		t.Errorf("after its base was erased: %v", actual)
	}
}

func TestHashArgumentsIgnoresJSONFormatting(t *testing.T) {
	digest := func(arguments string) chain.Digest {
		return ToolCall{Arguments: json.RawMessage(arguments)}.HashArguments()
	}
	if digest(`{"a":"<","b":1}`) != digest(`{ "b": 1, "a": "\u003c" }`) || digest(`[9007199254740993]`) == digest(`[9007199254740992]`) {
		t.Error("digests should follow the value")
	}
}
