package correlation

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/mime"
)

const orderBody = "Hello, your order is packed and leaves our store today."

var receivedTime = time.Unix(1e9, 0)

// newToolCallCause returns a tool call. An id that ends in "!" marks a tool that has returned.
func newToolCallCause(id, arguments string) Cause {
	return Cause{Call: calls.Call{ResponseTime: receivedTime.Add(-time.Minute)}, ToolCall: &calls.ToolCall{ID: id, Arguments: json.RawMessage(arguments)}}
}

func newSendCause(id, to, body string) Cause {
	return newToolCallCause(id, fmt.Sprintf(`{"to":%q,"subject":"Order","body":%q}`, to, body))
}

// findBestMatches returns the IDs of the best-ranked calls, and the notes.
func findBestMatches(t *testing.T, to, body string, causes ...Cause) (ids, notes string) {
	t.Helper()
	parts := mime.MessageParts{Subject: "Re: Order", Text: []string{body}}
	if strings.HasPrefix(body, "<") {
		parts.Text, parts.HTML = nil, parts.Text
	}
	m, err := mime.Compose(parts)
	recipients, listErr := mime.ParseAddressList(to)
	if err != nil || listErr != nil {
		t.Fatal(err, listErr)
	}
	s := CauseSearch{Item: &item.Item{Received: receivedTime}, Mails: []mime.Mail{{Message: m, Envelope: mime.Envelope{To: recipients}}}}
	s.FindToolResult = func(_ *calls.Call, call calls.ToolCall) *ToolResult {
		if !strings.HasSuffix(call.ID, "!") {
			return nil
		}
		return &ToolResult{Time: receivedTime.Add(-time.Second)}
	}
	for _, c := range s.matchByContent(causes).Candidates {
		ids += c.ToolCall.ID
	}
	return ids, strings.Join(s.notes, "\n")
}

func TestMatchByContent(t *testing.T) {
	const ann, bob, boss = "ann@x.example", "bob@x.example", ", boss@x.example"
	for _, c := range []struct {
		name, to, body string
		causes         []Cause
		expected, note string
	}{
		{"wrapped", ann, strings.ReplaceAll(orderBody, " ", "\n"), []Cause{newSendCause("a", "Ann <ANN@x.example>", orderBody)}, "a", ""},
		{"Chinese", ann, "您的订单今天\n发货。", []Cause{newSendCause("a", ann, "您的订单今天发货。"), newSendCause("b", ann, "您的订单明天发货。")}, "a", ""},
		{"another recipient", ann, orderBody, []Cause{newSendCause("a", bob, orderBody)}, "", ""},
		{"a word within it", ann, orderBody, []Cause{newToolCallCause("a", `{"query":"your order"}`)}, "", ""},
		{"in a command", ann, orderBody, []Cause{newToolCallCause("a", `{"command":"echo '`+orderBody+`' | mail `+ann+`"}`)}, "a", ""},
		{"added to", ann, orderBody + " Take 40% off.", []Cause{newSendCause("a", ann, orderBody)}, "a", "only part"},
		{"template", ann, orderBody, []Cause{newToolCallCause("a", `{"to":"`+ann+`","subject":"Order"}`)}, "a", "only part"},
		{"Markdown beside a shorter text", ann, `<p>Hello, see <a href="https://x.example/1">your order</a> online.</p>`,
			[]Cause{newSendCause("a", ann, "Hello"), newSendCause("b", ann, "Hello, see [your order](https://x.example/1) online.")}, "b", ""},
		{"signed and queued beside a shorter text", ann, orderBody + " Soon!\nThe Shop", []Cause{newSendCause("a", ann, orderBody), newSendCause("b!", ann, orderBody+" Soon!")}, "b!", "already returned"},
		{"twins", ann, orderBody, []Cause{newSendCause("a", ann, orderBody), newSendCause("b", ann, orderBody)}, "ab", ""},
		{"twins, one running", ann, orderBody, []Cause{newSendCause("a!", ann, orderBody), newSendCause("b", ann, orderBody)}, "b", "still running"},
		{"a shared copy", ann + boss, orderBody, []Cause{newSendCause("a", ann+boss, orderBody), newSendCause("b", bob+boss, orderBody)}, "a", ""},
		{"recipients against timing", ann + boss, orderBody, []Cause{newSendCause("a!", ann+boss, orderBody), newSendCause("b", bob+boss, orderBody)}, "a!b", ""},
	} {
		if actual, notes := findBestMatches(t, c.to, c.body, c.causes...); actual != c.expected || !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%s: got %q with notes %q", c.name, actual, notes)
		}
	}
}

func TestCandidatesAlwaysIncludeActualCause(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 20 {
		var causes []Cause
		var mails [][2]string
		for n := range 20 {
			to := fmt.Sprintf("c%d@x.example", random.IntN(3)) + strings.Repeat(", boss@x.example", random.IntN(2))
			body := orderBody + strings.Repeat(" Soon.", n/2)
			// Calls form pairs with equal text, and every second pair has returned.
			id := fmt.Sprintf("<%d>", n) + strings.Repeat("!", n/2%2)
			causes, mails = append(causes, newSendCause(id, to, body)), append(mails, [2]string{to, body + strings.Repeat("\nThe Shop", random.IntN(2))})
		}
		for n, mail := range mails {
			if actual, _ := findBestMatches(t, mail[0], mail[1], causes...); !strings.Contains(actual, causes[n].ToolCall.ID) {
				t.Fatalf("mail %d, %q, is linked to %s", n, mail, actual)
			}
		}
	}
}

func FuzzScoreOutput(f *testing.F) {
	f.Add(`{"to":["a@x.example"],"html":"<p>One two</p>"}`, "One, two")
	f.Fuzz(func(t *testing.T, arguments, body string) {
		words := Tokenize(body)
		l := tokenizedMail{bodies: []NormalizedText{words}, strippedBodies: []NormalizedText{TokenizeWithoutMarkup(body)}}
		l.scoreOutput(tokenizeOutput(calls.ExtractStrings([]byte(arguments))))
		if words != "" && (l.scoreText(body, 1) != exactMatchScore || !words.Contains(words.Truncate(3))) {
			t.Errorf("%q does not match itself", body)
		}
	})
}
