package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"mime/quotedprintable"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	senderAddress  = "agent@corp.example"
	trustedDomain  = "client.example"
	mimeBoundary   = "=_part_7f3a9c"
	textPartHeader = "Content-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n"
)

// messageTemplate is a precomputed message. Sending it adds a recipient, a subject and a unique first line.
type messageTemplate struct {
	subject string
	// mimeHeaders is the header lines up to the first line of text.
	mimeHeaders string
	suffix      []byte
}

var (
	startTime = time.Now()
	// runID distinguishes messages from those of earlier runs on a seeded ledger.
	runID         = strconv.FormatInt(startTime.UnixMilli(), 36)
	dateHeader    = startTime.Format(time.RFC1123Z)
	serialCounter atomic.Int64
)

func nextTemplate(templates []messageTemplate) (d *messageTemplate, serial int) {
	serial = int(serialCounter.Add(1))
	return &templates[serial%len(templates)], serial
}

func formatRecipient(serial int, domain string) string {
	const recipientCount = 4999
	return "contact" + strconv.Itoa(serial%recipientCount) + "@" + domain
}

func (t *messageTemplate) formatMailPrefix(serial int, to string) []byte {
	return fmt.Appendf(make([]byte, 0, 512), "From: Support <"+senderAddress+">\r\nTo: %s\r\nSubject: %s (case %d)\r\nDate: %s\r\n"+
		"Message-ID: <%[3]d.%[5]s@corp.example>\r\nMIME-Version: 1.0\r\n%[6]sCase %[3]d, batch %[5]s\r\n\r\n", to, t.subject, serial, dateHeader, runID, t.mimeHeaders)
}

func (t *messageTemplate) formatJSONPrefix(serial int) []byte {
	return fmt.Appendf(make([]byte, 0, 256), `{"from":"`+senderAddress+`","to":["%s"],"subject":"%s (case %d)","text":"Case %[3]d, batch %s\n\n`,
		formatRecipient(serial, trustedDomain), t.subject, serial, runID)
}

// computeTemplateCount limits the templates to about 32 MB in total.
func computeTemplateCount(size int) int { return min(max(32*mb/size, 2), 2003) }

func newMailTemplates(size int) []messageTemplate {
	p, templates := newTextGenerator(), make([]messageTemplate, computeTemplateCount(size))
	for i := range templates {
		templates[i] = newMailTemplate(p, size, i%2 == 0)
	}
	return templates
}

// newMailTemplate returns a message of about size bytes, dot-stuffed and terminated. From 1 MB, most of it is an attachment.
func newMailTemplate(p textGenerator, size int, withHTML bool) messageTemplate {
	const prefixBytes = 350
	d, remainingBytes := messageTemplate{subject: p.generateSubject()}, size-prefixBytes
	var body string
	switch {
	case size >= mb:
		d.mimeHeaders, body = formatMultipartHeader("mixed"), encodeQuotedPrintable(formatPlainText(p.generateParagraphs(2*kb)))
		body += formatLastPart("Content-Type: text/csv\r\nContent-Disposition: attachment; filename=\"shipments.csv\"\r\n"+
			"Content-Transfer-Encoding: base64\r\n\r\n", encodeBase64Lines(p.generateCSV((remainingBytes-len(body))*57/78)))
	case withHTML:
		paragraphs := p.generateParagraphs((remainingBytes - 450) * 43 / 100)
		d.mimeHeaders, body = formatMultipartHeader("alternative"), encodeQuotedPrintable(formatPlainText(paragraphs))
		body += formatLastPart(strings.Replace(textPartHeader, "plain", "html", 1), encodeQuotedPrintable(formatHTML(paragraphs)))
	default:
		d.mimeHeaders, body = textPartHeader, encodeQuotedPrintable(formatPlainText(p.generateParagraphs(remainingBytes*96/100)))
	}
	d.suffix = []byte(strings.ReplaceAll(body, "\r\n.", "\r\n..") + ".\r\n")
	return d
}

// newJSONTemplates returns JSON bodies of about size bytes, in the format of Resend's send request.
func newJSONTemplates(size int) []messageTemplate {
	const prefixBytes = 170
	p, templates := newTextGenerator(), make([]messageTemplate, computeTemplateCount(size))
	for i := range templates {
		text, _ := json.Marshal(formatPlainText(p.generateParagraphs(size - prefixBytes))) // Encoding a string cannot fail.
		templates[i] = messageTemplate{subject: p.generateSubject(), suffix: append(text[1:], '}')}
	}
	return templates
}

func formatMultipartHeader(subtype string) string {
	return "Content-Type: multipart/" + subtype + "; boundary=\"" + mimeBoundary + "\"\r\n\r\n--" + mimeBoundary + "\r\n" + textPartHeader
}

func formatLastPart(header, body string) string {
	return "--" + mimeBoundary + "\r\n" + header + body + "--" + mimeBoundary + "--\r\n"
}

func formatPlainText(paragraphs []string) string { return strings.Join(paragraphs, "\n\n") + "\n" }

func formatHTML(paragraphs []string) string {
	const openTag = `<p style="margin:0 0 12px;color:#222">`
	return `<html><body style="font-family:Arial,sans-serif;font-size:14px">` + "\n" +
		openTag + strings.Join(paragraphs, "</p>\n"+openTag) + "</p>\n</body></html>\n"
}

func encodeQuotedPrintable(text string) string {
	var encoded strings.Builder
	w := quotedprintable.NewWriter(&encoded)
	_, _ = w.Write([]byte(text)) // A Builder does not fail.
	w.Close()
	return encoded.String()
}

func encodeBase64Lines(data []byte) string {
	var lines bytes.Buffer
	for line := range slices.Chunk(data, 57) {
		lines.Write(append(base64.StdEncoding.AppendEncode(lines.AvailableBuffer(), line), "\r\n"...))
	}
	return lines.String()
}
