package detect

import (
	"slices"
	"strings"
)

const (
	encodedPasswordLabel = "encoded-password"

	// maxBase64Depth covers the auth field of a Docker config in a Kubernetes Secret.
	maxBase64Depth       = 2
	minBase64RunLength   = 8  // characters
	minWrappedLineLength = 16 // characters in a line that the next line may continue
	// minTextQuanta is the number of whole 4-character quanta in any encoding of minKeyLength bytes.
	minTextQuanta = 4
	// maxListLines bounds the adjacent lines that are also read as separate values.
	maxListLines = 32
	notBase64    = 0xFF
)

var (
	// base64Values covers the standard and URL alphabets.
	base64Values = newByteTable(func(c byte) uint8 {
		const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
		return byte(max(strings.IndexByte(alphabet+"+/", c), strings.IndexByte(alphabet+"-_", c))) // -1 is notBase64
	})
	textBytes = newByteSet(func(c byte) bool {
		return c >= ' ' && c <= '~' || c == '\n' || c == '\r' || c == '\t' || c == escapeByte
	})
)

func isBase64(c byte) bool { return base64Values[c] != notBase64 }

func skipBase64(text string, i int) int {
	for i < len(text) && isBase64(text[i]) {
		i++
	}
	return i
}

func skipPadding(text string, i int) int {
	for count := 0; count < 2 && i < len(text) && text[i] == '='; count++ {
		i++
	}
	return i
}

func isTextQuantum(encoded string) bool {
	a, b, c, d := base64Values[encoded[0]], base64Values[encoded[1]], base64Values[encoded[2]], base64Values[encoded[3]]
	return textBytes[a<<2|b>>4]&textBytes[b<<4|c>>2]&textBytes[c<<6|d] != 0
}

// decodeBase64 accepts both alphabets and a partial last quantum. encoded has no padding.
func decodeBase64(encoded string) string {
	var decoded strings.Builder
	decoded.Grow(len(encoded) * 3 / 4)
	bits, bitCount := uint(0), 0
	for i := range len(encoded) {
		bits, bitCount = bits<<6|uint(base64Values[encoded[i]]), bitCount+6
		if bitCount >= 8 {
			bitCount -= 8
			decoded.WriteByte(byte(bits >> bitCount))
		}
	}
	return decoded.String()
}

func countTextBytes(data string) int {
	count := 0
	for count < len(data) && textBytes[data[count]] != 0 {
		count++
	}
	return count
}

// findInBase64 appends the base64 in text that decodes to a secret. depth
// counts the base64 layers that enclose text.
func (d *Detector) findInBase64(found []span, text string, depth int) []span {
	for start := 0; start+minBase64RunLength <= len(text); {
		// Probing backwards from the end of the shortest run skips most bytes of prose.
		i := start + minBase64RunLength
		for i > start && isBase64(text[i-1]) {
			i--
		}
		if i > start {
			start = i
			continue
		}
		end := skipBase64(text, start+minBase64RunLength)
		if isTextQuantum(text[start:]) && isEncodedPassword(text, start, end) {
			found = append(found, span{start, skipPadding(text, end), encodedPasswordLabel})
		}
		if end-start >= minWrappedLineLength {
			found, end = d.findInWrappedBase64(found, text, start, end, depth)
		}
		start = end + 1
	}
	return found
}

// findInWrappedBase64 reads text[start:end] and the lines that continue it, and returns their end.
func (d *Detector) findInWrappedBase64(found []span, text string, start, end, depth int) ([]span, int) {
	var joined strings.Builder
	encoded, lineCount := text[start:end], 1
	for lineLength := end - start; lineLength >= minWrappedLineLength && end < len(text) && (text[end] == '\r' || text[end] == '\n'); lineCount++ {
		next, isParagraph := skipLineBreak(text, end)
		line := text[next:skipBase64(text, next)]
		if isParagraph || line == "" || strings.HasPrefix(text[next+len(line):], ":") {
			break
		}
		if len(line) < minWrappedLineLength && isWord([]byte(line)) { // prose, unless it continues the encoded text
			if tail := decodeBase64(encoded[len(encoded)&^3:] + line); countTextBytes(tail) < len(tail) {
				break
			}
		}
		if lineCount == 1 {
			joined.WriteString(encoded)
		}
		joined.WriteString(line)
		encoded, end, lineLength = joined.String(), next+len(line), len(line)
	}
	source, index := start, 0
	seekIndex := func(target int) int { // returns the offset in text of encoded[target]
		for ; index < target || !isBase64(text[source]); source++ {
			if isBase64(text[source]) {
				index++
			}
		}
		return source
	}
	for _, s := range d.findEncodedSecrets(encoded, depth) {
		s.start = seekIndex(s.start)
		s.end = skipPadding(text, seekIndex(s.end-1)+1)
		found = append(found, s)
	}
	if lineCount == 1 || lineCount > maxListLines {
		return found, end
	}
	for start < end {
		lineEnd := skipBase64(text, start)
		found = append(found, shiftSpans(d.findEncodedSecrets(text[start:lineEnd], depth), start)...)
		start, _ = skipLineBreak(text, lineEnd)
	}
	return found, end
}

// findEncodedSecrets returns the ranges of encoded that decode to text with a secret
// in it. All 4 alignments are tried, since a path or name may precede the base64.
func (d *Detector) findEncodedSecrets(encoded string, depth int) (found []span) {
	const minLength = 4 * minTextQuanta
	for alignment := range 4 {
		for start := alignment; start+minLength <= len(encoded); {
			end := start + minLength
			for end > start && isTextQuantum(encoded[end-4:]) {
				end -= 4
			}
			if end > start {
				start = end
				continue
			}
			for end += minLength; end+4 <= len(encoded) && isTextQuantum(encoded[end:]); {
				end += 4
			}
			// The adjacent quanta may contain the first or last bytes of the text.
			from := start
			if start >= 4 {
				from -= 4
			}
			decoded := decodeBase64(encoded[from:min(len(encoded), end+4)])
			first := (start - from) / 4 * 3
			for first > 0 && textBytes[decoded[first-1]] != 0 {
				first--
			}
			last := first + countTextBytes(decoded[first:])
			if inner := d.findSecretSpans(decoded[first:last], depth+1); len(inner) > 0 {
				label := inner[max(0, slices.IndexFunc(inner, span.isCertain))].label
				found = append(found, span{from + first*4/3, from + (last*4+2)/3, label})
			}
			start = end + 4
		}
	}
	return mergeSpans(found)
}

// isEncodedPassword reports whether the base64 in text[start:end] is a Basic or
// Docker credential, or the value of a YAML or JSON field that names a credential.
func isEncodedPassword(text string, start, end int) bool {
	if end-start > 2*maxConnectionFieldBytes || end+1 < len(text) && text[end] == '.' && isAlnum(text[end+1]) { // a JWT or a host name
		return false
	}
	const quotes = " \t\"'"
	name := strings.TrimRight(text[max(0, start-maxNameLength):start], quotes)
	name, isField := strings.CutSuffix(name, ":")
	name = strings.TrimRight(name, quotes)
	isLogin := hasSuffixFold(name, "basic") || isField && hasSuffixFold(name, "auth") || hasSuffixFold(name, "_auth=")
	if !isLogin && !isField {
		return false
	}
	decoded := decodeBase64(text[start:end])
	if countTextBytes(decoded) < len(decoded) {
		return false
	}
	decoded = strings.TrimSpace(decoded)
	if isLogin {
		user, password, hasColon := strings.Cut(decoded, ":")
		if password == "" { // an API key in the user field
			return hasColon && isToken(user)
		}
		return password != user && !isPlaceholder(password) && decoded != "Aladdin:open sesame" // RFC 7617's example
	}
	name = strings.NewReplacer("_", "", "-", "").Replace(name)
	isSuffix := func(suffix string) bool { return hasSuffixFold(name, suffix) }
	return (slices.ContainsFunc(passwordNames, isSuffix) || slices.ContainsFunc(tokenNames, isSuffix) && !isSuffix("pagetoken") && !isSuffix("nexttoken")) &&
		!isPlaceholder(decoded)
}
