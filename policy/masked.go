package policy

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy/detect"
)

// RenderMaskedCopy renders mails as plain text with every secret masked. It is stored instead of mail that is denied for a
// secret, whose raw bytes may contain the secret in any encoding.
func RenderMaskedCopy(detector *detect.Detector, mails []mime.Mail) []byte {
	var out []byte
	// Each of pieces is masked separately, as it was scanned.
	writeLine := func(format string, pieces ...string) {
		masked := make([]any, len(pieces))
		for i, piece := range pieces {
			masked[i] = detector.Mask(piece)
		}
		out = fmt.Appendf(out, format+"\n", masked...)
	}
	for i, mail := range mails {
		if len(mails) > 1 {
			writeLine(fmt.Sprintf("=== message %d of %d ===", i+1, len(mails)))
		}
		writeLine("Envelope-From: %s", string(mail.Envelope.From))
		for _, to := range mail.Envelope.To {
			writeLine("Envelope-To: %s", string(to))
		}
		message := getMessage(mail)
		// Other header texts are omitted: they can contain an encoded secret.
		for _, text := range message.Texts {
			if text.Kind == mime.HeaderText && text.Location == "header" && !text.Hidden {
				writeLine("%s", text.Content)
			}
		}
		for _, text := range message.Texts {
			if text.Kind == mime.SubjectText && !text.Hidden {
				writeLine("Subject: %s", text.Content)
			}
		}
		for _, text := range message.Texts {
			if text.Kind == mime.BodyText || text.Kind == mime.AttachmentText {
				writeLine("\n--- %s ---\n%s", maskQuotedStrings(detector, formatLocation(text)), strings.TrimRight(text.Content, "\r\n"))
			}
		}
		if len(message.Attachments) > 0 {
			writeLine("\n--- attachments ---")
		}
		for _, a := range message.Attachments {
			writeLine(fmt.Sprintf("%%s (%%s, %d bytes, SHA-256 %%s)", a.Size), a.Name, a.Type, a.SHA256)
		}
		writeLine("")
	}
	return out
}

var (
	quotedStringPattern   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	trailingTokenPattern  = regexp.MustCompile(`\S{12,}$`)
	completeSuffixPattern = regexp.MustCompile(`(\.[a-z]\w{1,7}>?|\])$`)
)

// maskQuotedStrings masks the quoted names in a location or reason of a mail that has a secret. They are escaped and may be
// truncated, so no pattern matches. A long last token is therefore masked too, unless it has a file or domain suffix.
func maskQuotedStrings(detector *detect.Detector, text string) string {
	return quotedStringPattern.ReplaceAllStringFunc(text, func(quoted string) string {
		name, err := strconv.Unquote(quoted)
		if err != nil {
			name = quoted[1 : len(quoted)-1]
		}
		name = detector.Mask(name)
		if !completeSuffixPattern.MatchString(name) {
			name = trailingTokenPattern.ReplaceAllString(name, "[masked]")
		}
		return strconv.Quote(name)
	})
}
