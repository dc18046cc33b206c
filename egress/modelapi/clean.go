package modelapi

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/policy"
	"github.com/outseal/outseal/policy/detect"
)

const (
	maskedCredential = "[masked credential]"
	// maxJSONNesting limits the depth of JSON that is encoded in JSON strings.
	maxJSONNesting = 4
)

// credentialFields contain tool server credentials, which match no detection pattern.
var credentialFields = []string{
	"authorization", "authorizationtoken", "headers", "apikey", "apikeystring", "accesstoken", "idtoken", "domainsecrets",
}

// Sanitizer masks secrets and removes reasoning in model requests and replies before storage.
type Sanitizer struct {
	KeepReasoning bool
	// Detector also masks the configured credentials. It may be nil.
	Detector *detect.Detector
	// OnMaskedText, if set, is called with each text after masking.
	OnMaskedText func(text string)
}

// SanitizeSegment returns a sanitized copy of p.
func (s *Sanitizer) SanitizeSegment(p calls.Segment) calls.Segment {
	if p.IsTurn && !s.KeepReasoning {
		p.JSON, p.IsReasoningDropped = removeReasoning(p.JSON)
	}
	clean := s.MaskJSON(maskServerCredentials(p.Field, p.JSON))
	p.Field, p.IsMasked, p.JSON = s.MaskText(p.Field), !bytes.Equal(clean, p.JSON), bytes.Clone(clean)
	return p
}

// SanitizeReply returns a sanitized copy of r.
func (s *Sanitizer) SanitizeReply(r calls.Reply) calls.Reply {
	if !s.KeepReasoning {
		r.Reasoning = ""
	}
	for _, text := range []*string{&r.ID, &r.Model, &r.Fingerprint, &r.StopReason, &r.Error, &r.Text, &r.Reasoning} {
		*text = s.maskNestedText(*text, 0)
	}
	r.ToolCalls = slices.Clone(r.ToolCalls)
	for i, t := range r.ToolCalls {
		r.ToolCalls[i] = calls.ToolCall{ID: s.MaskText(t.ID), Name: s.MaskText(t.Name), Arguments: s.MaskJSON(t.Arguments), IsHosted: t.IsHosted}
	}
	return r
}

// MaskText masks the secrets and URL tokens in plain text.
func (s *Sanitizer) MaskText(text string) string {
	clean := policy.MaskURLTokens(s.Detector.Mask(text))
	if s.OnMaskedText != nil {
		s.OnMaskedText(clean)
	}
	return clean
}

// MaskJSON masks the secrets in valid JSON, including escaped ones, and changes no other byte.
func (s *Sanitizer) MaskJSON(data []byte) []byte { return s.maskJSONStrings(data, 0) }

func (s *Sanitizer) maskNestedText(text string, layer int) string {
	if layer < maxJSONNesting && calls.IsJSONContainer(text) {
		return string(s.maskJSONStrings([]byte(text), layer+1))
	}
	return s.MaskText(text)
}

func (s *Sanitizer) maskJSONStrings(data []byte, layer int) []byte {
	var previous []string
	return rewriteStrings(data, func(field, text string) string {
		const maxSecretBytes = 512
		// Adjacent strings can be the arguments of a command.
		text = detect.MaskArgument(previous, s.maskNestedText(text, layer))
		previous = append(previous[max(0, len(previous)-detect.MaxPreviousArguments):], text)
		if field == "" || len(text) > maxSecretBytes {
			return text
		}
		// Some secrets are detected only by their field name.
		prefix := field + `: "`
		if clean, ok := strings.CutPrefix(s.MaskText(prefix+text+`"`), prefix); ok {
			return strings.TrimSuffix(clean, `"`)
		}
		return maskedCredential
	})
}

// rewriteStrings applies transform to each string in data, passing its member name as field.
func rewriteStrings(data []byte, transform func(field, text string) string) []byte {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	var out []byte
	copiedOffset, field := 0, ""
	for d := newDecoder(data); ; {
		start := int(d.InputOffset())
		token, err := d.ReadToken()
		if err != nil {
			break
		}
		name := field
		field = ""
		if token.Kind() != '"' {
			continue
		}
		text := token.String()
		if kind, count := d.StackIndex(d.StackDepth()); kind == '{' && count%2 == 1 {
			field = text
		}
		if changed := transform(name, text); changed != text {
			start += bytes.IndexByte(data[start:], '"')
			out, copiedOffset = append(append(out, data[copiedOffset:start]...), encodeJSON(changed)...), int(d.InputOffset())
		}
	}
	if out == nil {
		return data
	}
	return append(out, data[copiedOffset:]...)
}

// maskServerCredentials masks the tool server credentials and URL paths in value.
func maskServerCredentials(field string, value json.RawMessage) json.RawMessage {
	name := normalizeFieldName(field)
	if len(value) == 0 || name != "tools" && name != "mcpservers" && (name != "input" || !bytes.Contains(value, []byte(`"tools"`))) {
		return value
	}
	return maskNestedCredentials(name, value, 0)
}

func maskNestedCredentials(parent string, value json.RawMessage, depth int) json.RawMessage {
	const maxDepth = 8
	changed := false
	replace := func(old, replacement json.RawMessage) json.RawMessage {
		changed = changed || !bytes.Equal(old, replacement)
		return replacement
	}
	var rebuilt json.RawMessage
	switch {
	case depth == maxDepth:
	case value[0] == '[':
		list := splitElements(value)
		for i, element := range list {
			list[i] = replace(element, maskNestedCredentials(parent, element, depth+1))
		}
		rebuilt = encodeJSON(list)
	case value[0] == '{':
		members := decodeLenient[jsonObject](value)
		for key, member := range members {
			switch name := normalizeFieldName(key); {
			case string(member) == "null" || slices.Contains([]string{"parameters", "inputschema", "function", "functiondeclarations"}, name):
			case slices.Contains(credentialFields, name):
				members[key] = replace(member, encodeJSON(maskedCredential))
			case isServerURL(parent, name):
				members[key] = replace(member, encodeJSON(RemoteTool{URL: decodeLenient[string](member)}.Name()))
			default:
				members[key] = replace(member, maskNestedCredentials(name, member, depth+1))
			}
		}
		rebuilt = encodeJSON(members)
	}
	if !changed {
		return value
	}
	return rebuilt
}
