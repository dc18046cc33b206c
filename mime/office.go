package mime

import (
	"archive/zip"
	"bytes"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/html"

	"github.com/outseal/outseal/mime/internal/htmltext"
)

const sharedStringsPart = "xl/sharedStrings.xml"

func isOfficeDocument(archive *zip.Reader) bool {
	hasEntry := func(name string) bool {
		return slices.ContainsFunc(archive.File, func(f *zip.File) bool { return f.Name == name })
	}
	return hasEntry("[Content_Types].xml") || hasEntry("mimetype") && hasEntry("content.xml")
}

// readOfficeDocument reads an Office Open XML or OpenDocument file. Settings and properties are Hidden.
func (p *messageParser) readOfficeDocument(archive *zip.Reader, location partPath) {
	files := slices.Clone(archive.File)
	if i := slices.IndexFunc(files, func(f *zip.File) bool { return f.Name == sharedStringsPart }); i > 0 {
		files[0], files[i] = files[i], files[0] // worksheets reference the shared string table
	}
	var shared sharedStrings
	var hidden htmltext.Builder
	for _, f := range files {
		data, ok := p.readZipEntry(f, location)
		if !ok || len(data) == 0 {
			continue
		}
		name := sanitizeUTF8(f.Name)
		innerPath := location.enterFile(name)
		switch ext := getExtension(name); {
		case (ext == ".xml" || ext == ".rels" || ext == ".vml" || ext == ".rdf") && (isText(data) || detectBOMCharset(data) != ""):
			x := officeXMLParser{sharedStrings: &shared, hiddenText: &hidden, isContentPart: isOfficeContent(name), isSharedStringTable: f == files[0] && name == sharedStringsPart}
			shared.repeatBudget += len(data)
			source := &htmltext.Tokenizer{Remaining: p.content.decodeText(data, "", innerPath), IsXML: true}
			x.parsePart(source)
			if err := source.CheckLimit(); err != nil {
				p.content.addProblem(innerPath, err.Error())
			}
			if x.isSharedStringTable {
				shared.finishString(&x.visibleText) // for text after the last shared string
				shared.text = x.visibleText.String()
			} else {
				p.content.addText(innerPath.newText(), x.visibleText.String())
			}
		case name == "mimetype" || name == "layout-cache" || ext == ".odttf" || ext == ".fntdata" ||
			path.Base(path.Dir(name)) == "printerSettings":
			hidden.AppendLine(extractPrintableRuns(data))
		default:
			p.readArchiveMember(name, data, location)
		}
	}
	for i, used := range shared.isReferenced {
		if !used {
			hidden.AppendLine(shared.getString(i))
		}
	}
	p.content.addHiddenText(location, hidden.String())
}

func isOfficeContent(name string) bool {
	if getExtension(name) != ".xml" {
		return false
	}
	for _, prefix := range []string{
		"word/document", "word/header", "word/footer", "word/footnotes", "word/endnotes", "word/comments",
		"xl/worksheets/", "xl/comments", "xl/threadedComments/", "xl/drawings/", sharedStringsPart,
		"ppt/slides/", "ppt/notesSlides/", "ppt/comments/", "styles.xml",
	} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return path.Base(name) == "content.xml" || strings.Contains(name, "/charts/chart") || strings.Contains(name, "/diagrams/data")
}

type sharedStrings struct {
	text         string
	endOffsets   []int32
	isReferenced []bool
	// repeatBudget limits repeated expansion of long strings to the size of the XML parts.
	repeatBudget int
}

func (s *sharedStrings) finishString(text *htmltext.Builder) {
	s.endOffsets, s.isReferenced = append(s.endOffsets, int32(text.Len())), append(s.isReferenced, false)
}

func (s *sharedStrings) getString(i int) string {
	start := 0
	if i > 0 {
		start = int(s.endOffsets[i-1])
	}
	return s.text[start:s.endOffsets[i]]
}

func (s *sharedStrings) resolveReference(index string) string {
	i, err := strconv.Atoi(strings.TrimSpace(index))
	if err != nil || i < 0 || i >= len(s.endOffsets) || int(s.endOffsets[i]) > len(s.text) {
		return index
	}
	text := s.getString(i)
	if s.isReferenced[i] && len(text) > s.repeatBudget {
		return "" // already extracted once
	}
	s.isReferenced[i] = true
	s.repeatBudget -= len(text)
	return text
}

type officeXMLParser struct {
	visibleText         htmltext.Builder
	hiddenText          *htmltext.Builder
	sharedStrings       *sharedStrings
	isContentPart       bool
	isSharedStringTable bool

	inHiddenRun        bool // in a hidden run, deleted text, a field code or a formula
	inSharedStringCell bool
}

func (x *officeXMLParser) parsePart(z *htmltext.Tokenizer) {
	x.hiddenText.AddGap(htmltext.LineGap)
	for {
		switch kind := z.ReadToken(false); {
		case kind == html.ErrorToken:
			x.hiddenText.AppendLine(z.Remaining)
			return
		case kind == html.CommentToken || kind == html.DoctypeToken:
			x.hiddenText.AppendLine(string(z.Raw()))
		case kind != html.TextToken:
			x.handleTag(z, kind != html.EndTagToken, kind != html.StartTagToken)
		case bytes.ContainsRune(z.Raw(), '\n') && len(bytes.TrimSpace(z.Raw())) == 0: // indentation
		case x.inSharedStringCell && !x.inHiddenRun:
			x.selectOutput().AppendRaw(x.sharedStrings.resolveReference(string(z.Text())))
		default:
			x.selectOutput().AppendText(z.Text(), true)
		}
	}
}

// isNamespace reports whether an attribute is a standard namespace declaration.
func isNamespace(key, value string) bool {
	return strings.HasPrefix(key, "xmlns") && len(value) < 80 &&
		(strings.HasPrefix(value, "http://schemas.") || strings.HasPrefix(value, "urn:"))
}

func (x *officeXMLParser) selectOutput() *htmltext.Builder {
	if x.isContentPart && !x.inHiddenRun {
		return &x.visibleText
	}
	return x.hiddenText
}

// readAttributes records values long enough to be a secret, and returns the t and w:val attributes.
func (x *officeXMLParser) readAttributes(z *htmltext.Tokenizer, size int) (cellType, setting string) {
	const minSecretLength = 16
	for more := true; more; {
		var k, v []byte
		k, v, more = z.TagAttr()
		size -= len(k) + len(v) + len(` =""`)
		switch key, value := string(k), string(v); {
		case len(value) >= minSecretLength && !isNamespace(key, value):
			x.hiddenText.AppendLine(value)
		case key == "t":
			cellType = value
		case key == "w:val":
			setting = value
		}
	}
	if size >= minSecretLength { // the tokenizer drops repeated attributes
		x.hiddenText.AppendLine(string(z.Raw()))
	}
	return cellType, setting
}

// handleTag processes the current tag, whose name the tokenizer has converted to lower case.
func (x *officeXMLParser) handleTag(z *htmltext.Tokenizer, opens, closes bool) {
	fullName, _ := z.TagName()
	name := string(fullName[bytes.IndexByte(fullName, ':')+1:])
	cellType, setting := x.readAttributes(z, len(z.Raw())-len(fullName))
	switch name {
	case "p", "h", "br", "cr", "line-break", "row", "tr", "table-row", "comment", "threadedcomment", "oddheader", "oddfooter":
		if name != "p" || closes {
			x.visibleText.AddGap(htmltext.LineGap)
			x.hiddenText.AddGap(htmltext.LineGap)
		}
	case "c", "tc", "table-cell":
		x.inSharedStringCell = opens && !closes && cellType == "s"
		if closes && name != "c" && x.visibleText.PendingGap == htmltext.LineGap {
			x.visibleText.PendingGap = htmltext.NoGap // the last paragraph of a cell does not end the row
		}
		x.visibleText.AddGap(htmltext.CellGap)
	case "tab", "v":
		x.selectOutput().AddGap(htmltext.CellGap)
	case "s":
		x.selectOutput().AddGap(htmltext.WordGap)
	case "nobreakhyphen":
		x.selectOutput().AppendRaw("-")
	case "si":
		if x.isSharedStringTable && closes {
			x.sharedStrings.finishString(&x.visibleText)
		}
	case "vanish":
		x.inHiddenRun = setting != "0" && setting != "false"
	case "r":
		x.inHiddenRun = false
	case "deltext", "instrtext", "f", "posoffset", "align", "formatcode", "rph":
		x.inHiddenRun = !closes
		x.hiddenText.AddGap(htmltext.WordGap)
	case "t", "span", "rpr":
	default:
		if !x.isContentPart {
			x.hiddenText.AddGap(htmltext.LineGap)
		}
	}
}
