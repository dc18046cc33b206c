package chain

import (
	"encoding/json"
	"reflect"
	"testing"
	"uuid"
)

// FuzzParsePartialRecord checks that agent-supplied text is never parsed as a field.
func FuzzParsePartialRecord(f *testing.F) {
	for _, text := range []string{"", `","state":"sent`, `a,`, `\`, `state`, `:`, `,"type":"X"`} {
		f.Add(text, `:"x`)
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		expected := Record{
			ID: uuid.New(), Message: uuid.New(), Type: MessageHeld, State: "held", Cause: "paused", Policy: Sum([]byte("1")),
			ReceivedSHA256: Sum([]byte("2")), PayloadSHA256: Sum([]byte("3")), MaskedSHA256: Sum([]byte("4")),
			EnvelopeSHA256: Sum([]byte("5")), DetailSHA256: Sum([]byte("6")),
		}
		fullRecord := expected
		fullRecord.Agent, fullRecord.RFCMessageID, fullRecord.Channel, fullRecord.Rules, fullRecord.DecidedBy = a, b, a, []string{a, b, a}, b
		line, err := json.Marshal(fullRecord)
		if err != nil {
			t.Fatal(err)
		}
		if actual, err := ParsePartialRecord(line); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s: got %+v, %v", line, actual, err)
		}
	})
}
