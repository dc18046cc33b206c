package modelapi

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"io"
	"strings"
)

// newDecoder reads data without copying, and accepts duplicate names and invalid UTF-8, as providers may.
func newDecoder(data []byte) *jsontext.Decoder {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	return jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// forEachMember calls visit before each value of the next object. visit consumes the value.
func forEachMember(d *jsontext.Decoder, visit func(name string) error) error {
	if kind := d.PeekKind(); kind != '{' && kind != 0 {
		return errors.New("not a JSON object")
	}
	return forEachElement(d, func() error {
		name, err := d.ReadToken()
		if err != nil {
			return err
		}
		return visit(name.String())
	})
}

// forEachElement calls visit until the next array or object is consumed.
func forEachElement(d *jsontext.Decoder, visit func() error) error {
	_, err := d.ReadToken()
	for err == nil && d.PeekKind() != ']' && d.PeekKind() != '}' {
		err = visit()
	}
	if err == nil {
		_, err = d.ReadToken()
	}
	return err
}

func requireEOF(d *jsontext.Decoder) error {
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("unexpected data after the JSON object")
	}
	return nil
}

// decodeLenient ignores decoding errors. Compatible hosts differ, and one mistyped field must not discard the others.
func decodeLenient[T any](data []byte) (v T) {
	_ = json.Unmarshal(data, &v)
	return v
}

// encodeJSON encodes v without HTML escaping.
func encodeJSON[T any](v T) json.RawMessage {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // Callers pass only values decoded from JSON, so Encode cannot fail.
	return bytes.TrimSpace(b.Bytes())
}

type jsonObject = map[string]json.RawMessage

// splitElements returns the elements of an array, or a non-array value as the only element.
func splitElements(data json.RawMessage) []json.RawMessage {
	if len(data) == 0 || data[0] == '[' {
		return decodeLenient[[]json.RawMessage](data)
	}
	return []json.RawMessage{data}
}

// normalizeFieldName maps snake case and camel case to one form, since Gemini accepts both.
func normalizeFieldName(name string) string {
	return strings.ToLower(strings.ReplaceAll(name, "_", ""))
}

// encodeArguments converts the argument text of a tool call to JSON.
func encodeArguments(text string) json.RawMessage {
	switch text = strings.TrimSpace(text); {
	case text == "":
		return json.RawMessage("{}")
	case json.Valid([]byte(text)):
		return json.RawMessage(text)
	}
	return encodeJSON(text)
}

// normalizeArguments accepts arguments as a JSON object or as a string.
func normalizeArguments(value json.RawMessage) json.RawMessage {
	if len(value) == 0 || value[0] == '"' || string(value) == "null" {
		return encodeArguments(decodeLenient[string](value))
	}
	return value
}
