package mailapi

import (
	"bytes"
	stdmime "mime"
	"net/url"
	"strings"
	"unicode/utf8"
)

// formField is a field of a form, whose value is a string node.
type formField struct {
	*node
	// isFile is set for a part with a file name.
	isFile              bool
	filename, mediaType string
}

// parseForm returns the fields of a URL-encoded or multipart form, in order.
func (r *requestParser) parseForm() []formField {
	var fields []formField
	switch kind, boundary := parseContentType(r.Header); kind {
	case formMediaType:
		fields = r.parseURLEncodedForm(r.Body)
	case "multipart/form-data":
		fields = r.parseMultipartForm(boundary)
	default:
		r.addProblem("request body", "is not declared as a form")
		return nil
	}
	r.isBodyParsed = true
	root := &node{kind: objectNode, isUsed: true}
	for _, field := range fields {
		root.addChild(field.node)
	}
	r.roots = append(r.roots, root)
	return fields
}

func (r *requestParser) parseURLEncodedForm(data []byte) []formField {
	var fields []formField
	for pair := range bytes.SplitSeq(data, []byte("&")) {
		if len(pair) == 0 {
			continue
		}
		r.incrementValueCount()
		if r.err != nil {
			return nil
		}
		rawKey, raw, _ := bytes.Cut(pair, []byte("="))
		key, keyErr := url.QueryUnescape(string(rawKey))
		text, err := url.QueryUnescape(string(raw))
		if keyErr != nil || err != nil || !utf8.ValidString(key) || !utf8.ValidString(text) {
			r.addProblem("request body", "has a malformed escape or invalid UTF-8")
			key, text = sanitizeUTF8(string(rawKey)), sanitizeUTF8(string(raw))
		}
		if bytes.IndexByte(pair, ';') >= 0 {
			r.addProblem("request body", "has an unescaped semicolon, at which some servers start another field")
			r.findCredentials(pair)
			continue
		}
		fields = append(fields, formField{node: &node{kind: stringNode, key: key, text: text, raw: raw}})
	}
	return fields
}

func (r *requestParser) parseMultipartForm(boundary string) []formField {
	var fields []formField
	for _, p := range r.parseMultipart(boundary) {
		disposition := p.header.Get("Content-Disposition")
		kind, params, err := stdmime.ParseMediaType(disposition)
		filename, file := params["filename"]
		// Servers disagree on escapes, RFC 2231 and a name inside another parameter.
		if lower := strings.ToLower(disposition); err != nil || kind != "form-data" || strings.Contains(lower, `\`) ||
			strings.Contains(lower, "name*") || strings.Count(lower, "name=") != len(params) {
			r.addProblem("request body", "has a part whose name servers read in different ways")
		}
		if strings.Contains(strings.ToLower(p.header.Get("Content-Type")), "multipart/") {
			r.addProblem("request body", "has a multipart inside a part, in which some servers find more fields")
		}
		field := formField{&node{kind: stringNode, key: sanitizeUTF8(params["name"]), text: string(p.body), raw: p.body},
			file, sanitizeUTF8(filename), sanitizeUTF8(p.header.Get("Content-Type"))}
		if kind, _ := parseContentType(p.header); !file && field.key != "message" && (field.mediaType != "" && kind == "" || !utf8.Valid(p.body)) {
			r.addProblem(field.formatLocation(), "is not UTF-8")
			field.text = sanitizeUTF8(field.text)
		}
		fields = append(fields, field)
	}
	return fields
}
