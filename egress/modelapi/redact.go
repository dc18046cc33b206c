package modelapi

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"net/http"
	"slices"
	"strings"

	"github.com/outseal/outseal/policy"
	"github.com/outseal/outseal/policy/detect"
)

var (
	// configFields contain the settings of a server that the provider calls.
	configFields = slices.Concat(toolFields, []string{"mcpservers", "resources", "auth", "environment"})
	// configCredentialFields are credentials inside configFields.
	configCredentialFields = slices.Concat(credentialFields, []string{"token", "refreshtoken", "clientsecret", "secretvalue", "env", "transform"})
	// signatureFields identify the enclosing object as a signed block.
	signatureFields = []string{"signature", "thoughtsignature", "encryptedcontent"}
	// batchFields contain the request in a line of a batch file.
	batchFields = []string{"body", "request", "params"}
)

// Redactor replaces the secrets in a request to a model API with placeholders.
type Redactor struct {
	Detector *detect.Detector
	// HashSecret returns a keyed hash of value, as text that needs no escaping.
	HashSecret func(value string) string
}

// bodyEdit replaces a range of the body, which contains secrets.
type bodyEdit struct {
	start, end  int
	replacement string
	secrets     []policy.PromptSecret
}

// Redact scans the decompressed body of a request to target. It changes no byte outside a secret,
// except that it encodes a base64 text file again.
func (r Redactor) Redact(target string, body []byte) *policy.Prompt {
	return applyEdits(body, r.findEdits(body, !strings.HasPrefix(target, "/upload/")))
}

func applyEdits(body []byte, edits []bodyEdit) *policy.Prompt {
	prompt, seen, offset := new(policy.Prompt), map[policy.PromptSecret]bool{}, 0
	for _, e := range edits {
		for _, secret := range e.secrets {
			if !seen[secret] {
				seen[secret], prompt.Secrets = true, append(prompt.Secrets, secret)
			}
		}
		if e.secrets[0].ImmutablePart == "" {
			prompt.Body, offset = append(append(prompt.Body, body[offset:e.start]...), e.replacement...), e.end
		}
	}
	if prompt.Body != nil {
		prompt.Body = append(prompt.Body, body[offset:]...)
	}
	return prompt
}

func markEditsImmutable(edits []bodyEdit, part string) {
	for _, e := range edits {
		for i := range e.secrets {
			e.secrets[i].ImmutablePart = part
		}
	}
}

func isBinary(data []byte) bool {
	return bytes.IndexByte(data, 0) >= 0 || bytes.Contains(data, []byte("%PDF-"))
}

// findEdits returns sorted edits. isRequest is false for an uploaded file, in which field names have no meaning.
func (r Redactor) findEdits(body []byte, isRequest bool) (edits []bodyEdit) {
	if edits, ok := r.findJSONEdits(body, 0, isRequest); ok {
		return edits
	}
	if isBinary(body) {
		text := string(body)
		for _, finding := range r.Detector.LocateSecrets(text) {
			edits = append(edits, r.newEdit(0, policy.LocatedSecret{Finding: finding, Value: text[finding.Start:finding.End]}))
		}
		markEditsImmutable(edits, "a binary file")
		return edits
	}
	// A batch file has one request on each line. Other lines are scanned together, since a key can span lines.
	textStart, offset := 0, 0
	for line := range bytes.Lines(body) {
		if HasObjectPrefix(line) {
			if lineEdits, ok := r.findJSONEdits(line, offset, false); ok {
				edits = append(r.appendTextEdits(edits, body[textStart:offset], textStart), lineEdits...)
				textStart = offset + len(line)
			}
		}
		offset += len(line)
	}
	return r.appendTextEdits(edits, body[textStart:], textStart)
}

func (r Redactor) appendTextEdits(edits []bodyEdit, text []byte, offset int) []bodyEdit {
	for _, secret := range policy.LocateSecrets(r.Detector, string(text)) {
		edits = append(edits, r.newEdit(offset, secret))
	}
	return edits
}

func (r Redactor) newEdit(offset int, secret policy.LocatedSecret) bodyEdit {
	// Line wrapping does not change the placeholder.
	placeholder := "[masked " + secret.Label + " " + r.HashSecret(strings.Join(strings.Fields(secret.Value), "")) + "]"
	return bodyEdit{
		offset + secret.Start, offset + secret.End, placeholder,
		[]policy.PromptSecret{{Label: secret.Label, Placeholder: placeholder, IsUncertain: secret.IsUncertain}},
	}
}

// jsonScanner collects the edits of one JSON value.
type jsonScanner struct {
	Redactor
	decoder *jsontext.Decoder
	// offset is the byte offset of the decoder's input in the body.
	offset int
	edits  []bodyEdit
	// signedRanges are disjoint ranges of indexes in edits.
	signedRanges [][2]int
}

// jsonScope is the position of a value in a request.
type jsonScope struct {
	// name is the original member name, and field is its normalized form.
	name, field string
	// inProtocol is set where the provider defines the field names.
	inProtocol, inConfig, inCredential bool
}

// findJSONEdits reports false if data is not one JSON value.
func (r Redactor) findJSONEdits(data []byte, offset int, isRequest bool) ([]bodyEdit, bool) {
	s := jsonScanner{Redactor: r, decoder: newDecoder(data), offset: offset + len(data) - len(bytes.TrimPrefix(data, []byte("\uFEFF")))}
	if _, err := s.scanValue(jsonScope{inProtocol: isRequest}); err != nil || requireEOF(s.decoder) != nil {
		return nil, false
	}
	for _, signed := range s.signedRanges {
		markEditsImmutable(s.edits[signed[0]:signed[1]], "a signed block")
	}
	return s.edits, true
}

// enterMember returns the scope of a member of the object at parent. depth is 1 in the root object.
func (parent jsonScope) enterMember(name string, depth int) jsonScope {
	child := parent
	child.name, child.field = name, normalizeFieldName(name)
	switch {
	case !parent.inProtocol:
		child.inProtocol = depth == 1 && slices.Contains(batchFields, child.field)
	case isUserData(parent.field, child.field):
		child.inProtocol = false
	case depth == 1 && child.field == "authorizationtoken",
		parent.inConfig && (slices.Contains(configCredentialFields, child.field) || isServerURL(parent.field, child.field)):
		child.inCredential = true
	case slices.Contains(configFields, child.field):
		child.inConfig = true
	}
	return child
}

// scanValue consumes the next value, and reports whether it signs the enclosing object.
func (s *jsonScanner) scanValue(scope jsonScope) (isSignature bool, err error) {
	switch s.decoder.PeekKind() {
	case '{':
		return s.scanObject(scope)
	case '[':
		return false, forEachElement(s.decoder, func() error {
			_, err := s.scanValue(scope)
			return err
		})
	case '"':
		literal, err := s.scanString(scope)
		return scope.inProtocol && slices.Contains(signatureFields, scope.field) && literal != "" && literal != placeholderSignature, err
	}
	_, err = s.decoder.ReadValue()
	return false, err
}

func (s *jsonScanner) scanObject(scope jsonScope) (isSignature bool, err error) {
	firstEdit, isSigned, depth := len(s.edits), false, s.decoder.StackDepth()+1
	err = forEachElement(s.decoder, func() error {
		name, err := s.scanString(jsonScope{})
		if err != nil {
			return err
		}
		if strings.Contains(name, `\`) {
			name = decodeLenient[string]([]byte(`"` + name + `"`))
		}
		signs, err := s.scanValue(scope.enterMember(name, depth))
		isSigned = isSigned || signs
		return err
	})
	if isSigned && depth > 1 && firstEdit < len(s.edits) {
		for len(s.signedRanges) > 0 && s.signedRanges[len(s.signedRanges)-1][0] >= firstEdit {
			s.signedRanges = s.signedRanges[:len(s.signedRanges)-1]
		}
		s.signedRanges = append(s.signedRanges, [2]int{firstEdit, len(s.edits)})
	}
	// Gemini's Chat Completions API signs a tool call in extra_content.google.thought_signature.
	return isSigned && (scope.field == "google" || scope.field == "extracontent"), err
}

// scanString consumes the next string, and returns it without quotes and with its escapes.
func (s *jsonScanner) scanString(scope jsonScope) (string, error) {
	value, err := s.decoder.ReadValue()
	if err != nil {
		return "", err
	}
	literal := string(value[1 : len(value)-1])
	start := s.offset + int(s.decoder.InputOffset()) - len(value) + 1
	if !scope.inCredential && (scope.field == "data" || scope.field == "filedata" || strings.HasPrefix(literal, "data:")) &&
		s.scanBase64File(decodeLenient[string](value), start, start+len(literal)) {
		return literal, nil
	}
	for _, secret := range policy.LocateSecretsInJSONString(s.Detector, scope.name, literal) {
		if scope.inCredential && !secret.IsConfigured() {
			continue
		}
		s.edits = append(s.edits, s.newEdit(start, secret))
		if scope.inCredential {
			markEditsImmutable(s.edits[len(s.edits)-1:], "a remote server's credential field")
		}
	}
	return literal, nil
}

// scanBase64File reports whether text, at body[start:end], is a media file, or a text file for which it appended an edit.
func (s *jsonScanner) scanBase64File(text string, start, end int) bool {
	prefixLength := 0
	if header, _, found := strings.Cut(text, ";base64,"); found && !strings.ContainsAny(header, "\"\n") && len(header) < 128 {
		prefixLength = len(header) + len(";base64,")
	}
	data, err := base64.StdEncoding.DecodeString(text[prefixLength:])
	if err != nil {
		return false
	}
	if isBinary(data) {
		mediaType, _, _ := strings.Cut(http.DetectContentType(data), "/")
		return mediaType == "image" || mediaType == "audio" || mediaType == "video"
	}
	file := applyEdits(data, s.appendTextEdits(nil, data, 0))
	if file.Body == nil {
		return false
	}
	quoted := encodeJSON(text[:prefixLength] + base64.StdEncoding.EncodeToString(file.Body))
	s.edits = append(s.edits, bodyEdit{start, end, string(quoted[1 : len(quoted)-1]), file.Secrets})
	return true
}
