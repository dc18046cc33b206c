package mime

import (
	"bytes"
	"encoding/hex"
	"html"
	"path"
	"strconv"
	"strings"
	"unicode/utf16"
)

// readFile selects a parser by the content of data. The name and declared type only select among text formats.
func (p *messageParser) readFile(d contentInfo, data []byte, location partPath) {
	p.content.addText(Text{Kind: HeaderText, Location: location.formatLocation("name")}, d.fileName)
	switch {
	case isMessage(d, data):
		p.readAttachedMessage(data, location)
	case isPDF(data):
		prefix, body, suffix := splitPDF(data)
		p.readPDF(body, location)
		p.readEmbeddedZip(body, location)
		p.readExtraData(prefix, location)
		p.readExtraData(suffix, location)
	case hasPrefix(data, "PK\x03\x04", "PK\x05\x06"):
		p.readZip(data, false, location)
	case hasPrefix(data, "\x1f\x8b\x08"):
		p.readGzip(d.fileName, data, location)
	case isTar(data):
		p.readTar(data, location)
	case isText(data) || detectBOMCharset(data) != "" || hasPrefixFold(d.charset, "utf-16") || hasPrefixFold(d.charset, "utf-32"):
		p.readTextFile(d, data, location)
	default:
		p.readBinaryFile(d, data, location)
	}
}

func hasPrefix(data []byte, prefixes ...string) bool {
	for _, p := range prefixes {
		if len(data) >= len(p) && string(data[:len(p)]) == p {
			return true
		}
	}
	return false
}

func getExtension(name string) string { return strings.ToLower(path.Ext(name)) }

func isMessage(d contentInfo, data []byte) bool {
	data = TrimMessageFilePrefix(data)
	data = data[:min(len(data), 64<<10)]
	declared := d.mediaType == "message/rfc822" || d.mediaType == "message/global" || getExtension(d.fileName) == ".eml"
	if _, _, ok := cutField(data); !ok || d.mediaType == "text/rfc822-headers" || d.mediaType == "message/global-headers" {
		return false
	}
	if !isText(data[:min(len(data), 64)]) {
		return false
	}
	// A mail client would decode text that declares a transfer encoding.
	return declared || len(GetHeaderValues(data, "MIME-Version")) > 0 || len(GetHeaderValues(data, "Content-Transfer-Encoding")) > 0
}

// isPDF accepts arbitrary bytes before the header, as viewers do.
func isPDF(data []byte) bool {
	return hasPrefix(data, "%PDF-") ||
		bytes.Contains(data[:min(len(data), 1024)], []byte("%PDF-")) && bytes.Contains(data, []byte("endobj")) &&
			!hasPrefix(data, "PK\x03\x04", "\x1f\x8b\x08") && !isTar(data)
}

func isTar(data []byte) bool {
	return len(data) > 257 && hasPrefix(data[257:], "ustar\x00", "ustar  \x00")
}

func isText(data []byte) bool {
	if bytes.IndexByte(data, 0) >= 0 {
		return false
	}
	controlCount := 0
	for _, c := range data {
		if c < '\t' && c != '\a' || c-0x0e < 0x1b-0x0e {
			controlCount++
		}
	}
	return controlCount*100 <= len(data)
}

// isSignature recognises detached S/MIME and binary PGP signatures.
func isSignature(d contentInfo, data []byte) bool {
	const (
		maxSignatureBytes = 64 << 10
		signedDataOID     = "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02" // RFC 5652 section 5.1
		dataOID           = "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01"
	)
	if len(data) < 16 || len(data) > maxSignatureBytes {
		return false
	}
	if data[0] == 0x30 && bytes.Contains(data[:16], []byte(signedDataOID)) {
		// In a detached signature the content type is the only member of its sequence, of definite or indefinite length.
		before, after, found := bytes.Cut(data, []byte(dataOID))
		return found && (bytes.HasSuffix(before, []byte("\x30\x0b")) || bytes.HasSuffix(before, []byte("\x30\x80")) && hasPrefix(after, "\x00\x00"))
	}
	return d.mediaType == "application/pgp-signature" && (data[0]&0xfc == 0x88 || data[0] == 0xc2) // RFC 9580 section 4.2
}

// isFinderMetadata detects the AppleDouble and .DS_Store files that macOS adds to archives.
func isFinderMetadata(data []byte) bool {
	return len(data) <= 64<<10 && hasPrefix(data, "\x00\x05\x16\x07", "\x00\x00\x00\x01Bud1")
}

func describeUnreadableFile(d contentInfo, data []byte) string {
	switch {
	case strings.Contains(d.mediaType, "pkcs7-mime"):
		return "the content is encrypted or wrapped by S/MIME"
	case hasPrefix(data, "\xd0\xcf\x11\xe0"):
		return "the file is an encrypted or pre-2007 Office document"
	}
	return "the file is of a type that cannot be read; it starts with " + hex.EncodeToString(data[:min(len(data), 4)])
}

func (p *messageParser) readTextFile(d contentInfo, data []byte, location partPath) {
	text := p.content.decodeText(data, d.charset, location)
	start := trimLeadingSpace(strings.TrimPrefix(text, byteOrderMark))
	ext := getExtension(d.fileName)
	switch {
	case d.isHTML() || ext == ".html" || ext == ".htm" || ext == ".svg" || d.mediaType == "image/svg+xml" ||
		hasPrefixFold(start, "<!doctype html") || hasPrefixFold(start, "<html") || hasPrefixFold(start, "<svg"):
		p.content.readHTML(text, location)
		return
	case hasPrefixFold(start, "BEGIN:VCALENDAR"), hasPrefixFold(start, "BEGIN:VCARD"):
		text = calendarUnescaper.Replace(calendarUnfolder.Replace(text))
	case strings.HasPrefix(start, `{\rtf`):
		p.content.addProblem(location, "the file is RTF, of which only the source can be read")
	case strings.HasPrefix(start, "{"), strings.HasPrefix(start, "["), strings.HasPrefix(start, `"`) && ext == ".json":
		text = unescapeJSON(text)
	case strings.HasPrefix(start, "<"):
		text = html.UnescapeString(text)
	}
	p.content.addText(location.newText(), text)
}

// RFC 5545 sections 3.1 and 3.3.11.
var (
	calendarUnfolder  = strings.NewReplacer("\r\n ", "", "\r\n\t", "", "\n ", "", "\n\t", "")
	calendarUnescaper = strings.NewReplacer(`\n`, "\n", `\N`, "\n", `\,`, ",", `\;`, ";", `\\`, `\`)
)

// unescapeJSON decodes JSON string escapes. s need not be valid JSON, so it also handles logs and JSON Lines.
func unescapeJSON(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	var out strings.Builder
	out.Grow(len(s))
	for {
		i := strings.IndexByte(s, '\\')
		if i < 0 || i == len(s)-1 {
			out.WriteString(s)
			return out.String()
		}
		out.WriteString(s[:i])
		var utf16Units []uint16
		for s = s[i:]; len(s) >= len(`\u0000`) && s[:2] == `\u`; s = s[len(`\u0000`):] {
			unit, err := strconv.ParseUint(s[2:len(`\u0000`)], 16, 16)
			if err != nil {
				break
			}
			utf16Units = append(utf16Units, uint16(unit))
		}
		if len(utf16Units) > 0 {
			out.WriteString(string(utf16.Decode(utf16Units)))
		} else if n := strings.IndexByte(`nrt"/\`, s[1]); n >= 0 {
			out.WriteByte("\n\r\t\"/\\"[n])
			s = s[2:]
		} else {
			out.WriteByte('\\')
			s = s[1:]
		}
	}
}
