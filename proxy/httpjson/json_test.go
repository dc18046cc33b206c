package httpjson

import (
	"encoding/base64"
	"encoding/json"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

type sampleRequest struct {
	Name     string          `json:"name"`
	Message  []byte          `json:"message"`
	Evidence json.RawMessage `json:"evidence"`
}

func TestDecodeJSONAcceptsValidBodies(t *testing.T) {
	for text, expected := range map[string]sampleRequest{
		`null`:                        {},
		"\uFEFF {\"name\": \"a\"}\n":  {Name: "a"},
		`{"NAME": "a"}`:               {Name: "a"},
		`{"name": "a", "name": "b"}`:  {Name: "b"},
		"{\"name\": \"a\xff\"}":       {Name: "a\uFFFD"},
		`{"message": "aGVs\r\nbG8="}`: {Message: []byte("hello")},
		`{"evidence": {"any": [1]}}`:  {Evidence: json.RawMessage(`{"any": [1]}`)},
	} {
		body := []byte(text)
		actual, err := DecodeJSON[sampleRequest](body)
		if string(body) != text {
			t.Errorf("%q became %q", text, body)
		}
		// The servers reuse the body's buffer.
		clear(body)
		if err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("%q gives %+v, %v", text, actual, err)
		}
	}
}

func TestDecodeJSONRejectsInvalidBodies(t *testing.T) {
	for text, expected := range map[string]string{
		``:                 "must be a JSON object",
		"\uFEFF \n":        "must be a JSON object",
		`{} {}`:            "more after its end",
		`{}]`:              "more after its end",
		`{"name": "a`:      "unexpected end of JSON input",
		`{name: "a"}`:      "invalid character 'n'",
		`{"nome": "a"}`:    `unknown field "nome"`,
		`{"name": 1}`:      "cannot unmarshal number into Go struct field sampleRequest.name",
		`{"message": "?"}`: "illegal base64",
		`[]`:               "cannot unmarshal array",
	} {
		if _, err := DecodeJSON[sampleRequest]([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q gives %v, expected %q", text, err, expected)
		}
	}
}

func TestDecodeJSONAllocatesOnlyResult(t *testing.T) {
	const size, toleranceBytes = 6 << 20, 256 << 10
	open := `{"message": "` + base64.StdEncoding.EncodeToString(make([]byte, size))
	for _, c := range []struct {
		suffix      string
		resultBytes int
	}{{`"}`, size}, {`"} {}`, 0}, {``, 0}} {
		body := []byte(open + c.suffix)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		actual, err := DecodeJSON[sampleRequest](body)
		runtime.ReadMemStats(&after)
		// The race detector doubles the result's allocation. A copy of body would still exceed that limit.
		if allocated := int(after.TotalAlloc - before.TotalAlloc); len(actual.Message) != c.resultBytes || allocated > 2*c.resultBytes+toleranceBytes {
			t.Errorf("ending in %q: allocated %d bytes for a result of %d (%v)", c.suffix, allocated, len(actual.Message), err)
		}
	}
}
