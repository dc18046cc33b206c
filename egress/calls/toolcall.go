package calls

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/outseal/outseal/ledger/chain"
)

// HashArguments returns a digest that ignores white space, escapes and key order.
func (t ToolCall) HashArguments() chain.Digest {
	if len(t.Arguments) == 0 {
		return t.ArgumentsSHA256
	}
	canonical, _ := json.Marshal(decodeOrString(t.Arguments)) // Encoding a decoded value cannot fail.
	return chain.Sum(canonical)
}

// Key pairs a tool call with its result: its id, or else its name and arguments.
func (t ToolCall) Key() string {
	if t.ID != "" {
		return t.ID
	}
	return t.Name + "#" + t.HashArguments().String()
}

func decodeOrString(data []byte) (v any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if !json.Valid(data) || decoder.Decode(&v) != nil {
		return string(data)
	}
	return v
}

// StringValue is a JSON string with the name of its nearest enclosing field.
type StringValue struct{ Field, Text string }

// ExtractStrings returns every string in data, recursing into strings that contain JSON. Invalid JSON is returned as one
// string.
func ExtractStrings(data []byte) []StringValue {
	return appendStringValues(nil, "", decodeOrString(data), 0)
}

func appendStringValues(list []StringValue, field string, v any, depth int) []StringValue {
	const maxJSONNesting = 3
	switch v := v.(type) {
	case string:
		if depth < maxJSONNesting && IsJSONContainer(v) {
			return appendStringValues(list, field, decodeOrString([]byte(v)), depth+1)
		}
		return append(list, StringValue{field, v})
	case []any:
		for _, element := range v {
			list = appendStringValues(list, field, element, depth)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			list = appendStringValues(list, key, v[key], depth)
		}
	}
	return list
}

// IsJSONContainer reports whether text is a JSON object or array.
func IsJSONContainer(text string) bool {
	start := bytes.TrimSpace([]byte(text[:min(len(text), 16)]))
	return len(start) > 0 && (start[0] == '{' || start[0] == '[') && json.Valid([]byte(text))
}
