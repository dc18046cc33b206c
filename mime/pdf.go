package mime

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/outseal/outseal/mime/internal/pdf"
)

// splitPDF separates the bytes before the header and after the last end marker.
// Objects that follow that marker belong to the document.
func splitPDF(data []byte) (prefix, body, suffix []byte) {
	start := bytes.Index(data, []byte("%PDF-"))
	prefix, body = data[:start], data[start:]
	end := bytes.LastIndex(body, []byte("%%EOF")) + len("%%EOF")
	if end < len("%%EOF") || bytes.Contains(body[end:], []byte("endobj")) || bytes.Contains(body[end:], []byte("/Encrypt")) {
		return prefix, body, nil
	}
	return prefix, body[:end], body[end:]
}

func (p *messageParser) readPDF(data []byte, location partPath) {
	location, ok := p.enterArchive(location)
	if !ok {
		return
	}
	content, err := pdf.Read(data, pdf.Limits{
		MaxPages: maxPDFPages, MaxObjects: maxPDFObjects, MaxProcessedBytes: maxPDFProcessedBytes - p.pdfProcessedBytes, Inflate: p.inflatePDF,
	})
	p.pdfProcessedBytes += content.ProcessedBytes
	p.content.addText(location.newText(), content.Text)
	p.content.addHiddenText(location, content.HiddenText)
	var other strings.Builder
	if err != nil {
		p.content.addProblem(location, err.Error())
		other.WriteString(extractPrintableRuns(data))
	}
	for _, b := range content.UnparsedData {
		other.WriteString(extractPrintableRuns(b))
	}
	p.content.addHiddenText(location, other.String())
	if p.reserveFiles(len(content.Files), location) {
		for _, f := range content.Files {
			p.readArchiveMember(f.Name, f.Data, location)
		}
	}
}

func (p *messageParser) inflatePDF(open func() (io.Reader, error)) ([]byte, error) {
	data, err := p.decompressStream(open)
	if err != nil && !errors.Is(err, errUnpackedSizeLimit) {
		err = pdf.ErrMalformed
	}
	return data, err
}
