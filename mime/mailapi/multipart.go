package mailapi

import (
	"bytes"
	"net/http"
	"strings"
)

// bodyPart is a part of a multipart body, or a request or response inside one.
type bodyPart struct {
	header http.Header
	body   []byte
}

// parseMultipart splits a multipart body. It is stricter than mime/multipart, which
// skips what other parsers read, and its parts are slices of the body, which
// lets credentials be masked in place.
func (r *requestParser) parseMultipart(boundary string) []bodyPart {
	r.isBodyParsed = true
	parts, ok := r.splitParts(boundary)
	if !ok {
		r.addProblem("request body", "is a malformed multipart, which servers split in different ways")
		r.findCredentials(r.Body)
		return nil
	}
	return parts
}

func (r *requestParser) splitParts(boundary string) ([]bodyPart, bool) {
	delimiter := []byte("--" + boundary)
	rest, ok := bytes.CutPrefix(bytes.TrimLeft(r.Body, "\r\n"), delimiter)
	// Google's Python client ends its lines with LF alone.
	newline := []byte("\r\n")
	if !bytes.HasPrefix(rest, newline) {
		newline = newline[1:]
	}
	var parts []bodyPart
	for ok && boundary != "" {
		if end, closed := bytes.CutPrefix(rest, []byte("--")); closed {
			return parts, len(bytes.TrimSpace(end)) == 0
		}
		if len(parts) == maxItems {
			r.setLimitError(maxItems, "parts")
			break
		}
		content, after, found := bytes.Cut(rest, delimiter)
		content, starts := bytes.CutPrefix(content, newline)
		content, ends := bytes.CutSuffix(content, newline)
		p, wellFormed := splitHeader(content)
		rest, parts = after, append(parts, p)
		ok = found && starts && ends && wellFormed &&
			isOneOf(p.header.Get("Content-Transfer-Encoding"), "|binary|8bit|7bit", true)
	}
	return nil, false
}

// splitHeader parses header lines up to a blank line or the end of data. It rejects repeated fields, and folded fields other
// than Content-ID, which Python folds.
func splitHeader(data []byte) (bodyPart, bool) {
	const maxLineBytes = 998 // RFC 5322 section 2.1.1
	p, last := bodyPart{header: http.Header{}}, ""
	for range maxFields {
		var line []byte
		line, data, _ = bytes.Cut(data, []byte("\n"))
		line = bytes.TrimSuffix(line, []byte("\r"))
		if len(line) == 0 {
			p.body = data
			return p, true
		}
		if bytes.IndexByte(line, '\r') >= 0 {
			break
		}
		if line[0] == ' ' && last == "Content-Id" && len(p.header[last][0]) < maxLineBytes && bytes.IndexByte(line, ':') < 0 {
			p.header[last][0] += string(line)
			continue
		}
		name, value, ok := strings.Cut(string(line), ":")
		last = http.CanonicalHeaderKey(name)
		if !ok || strings.ContainsAny(name, " \t") || p.header[last] != nil {
			break
		}
		p.header[last] = []string{strings.TrimSpace(value)}
	}
	return p, false
}
