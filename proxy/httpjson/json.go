// Package httpjson decodes JSON request bodies strictly.
package httpjson

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"io"
)

// jsonOptions preserves the JSON v1 semantics, such as case-insensitive names, and the v1 errors.
var jsonOptions = jsonv2.JoinOptions(json.DefaultOptionsV1(), jsonv2.RejectUnknownMembers(true))

// DecodeJSON decodes a body that is one value. Unknown fields are errors. It reads in place, whereas a json.Decoder would
// copy the body into a growing buffer. The result shares no memory with body.
func DecodeJSON[T any](body []byte) (v T, err error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if err = jsonv2.Unmarshal(body, &v, jsonOptions); err == nil {
		return v, nil
	}
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		// A decoder reads a bytes.Buffer in place too.
		switch _, first := jsontext.NewDecoder(bytes.NewBuffer(body), jsonOptions).ReadValue(); {
		case first == nil:
			return v, errors.New("the JSON body has more after its end")
		case errors.Is(first, io.EOF):
			return v, errors.New("the body must be a JSON object")
		}
	}
	return v, fmt.Errorf("the JSON body: %w", err)
}
