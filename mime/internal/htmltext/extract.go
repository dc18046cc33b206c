// Package htmltext extracts the visible and hidden text of HTML in linear time.
package htmltext

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"strings"

	"golang.org/x/net/html"
)

const (
	maxHTMLDepth  = 1024 // open elements
	maxStyleRules = 4096 // selectors that affect visibility
	maxSegments   = 200  // later text counts as unquoted
)

// Result is the text of one HTML document.
type Result struct {
	Segments         []Segment // visible text
	DisguisedText    string    // text that styling hides
	ConditionalTexts []string  // text of the conditional comments that Outlook renders
	Markup           string    // tags, comments, scripts and style sheets
	Errors           []error   // exceeded limits
}

// Extract separates the text that a browser renders from the rest of source.
func Extract(source string) Result {
	p := renderDocument(source, styleSheet{})
	if p.hasLateStyles {
		p = renderDocument(source, p.sheet)
	}
	result := Result{Segments: p.segments, DisguisedText: p.disguisedText.String(), Markup: p.markup.String()}
	if err := p.tokenizer.CheckLimit(); err != nil {
		result.Errors = append(result.Errors, err)
	}
	if p.isTooDeep {
		result.Errors = append(result.Errors, fmt.Errorf("the HTML has more than %d levels of nesting", maxHTMLDepth))
	}
	if p.conditionalComments.Len() > 0 {
		outlook := renderDocument(p.conditionalComments.String(), p.sheet)
		for _, segment := range outlook.segments {
			result.ConditionalTexts = append(result.ConditionalTexts, segment.Text)
		}
		result.ConditionalTexts = append(result.ConditionalTexts, outlook.disguisedText.String())
	}
	return result
}

type renderer struct {
	tokenizer           Tokenizer
	segments            []Segment
	visibleText         Builder
	isQuoted            bool    // applies to visibleText
	annotations         Builder // link targets and alt text, buffered until the end of the line
	disguisedText       Builder // text that styling hides
	markup              Builder // tags, comments, scripts and style sheets
	conditionalComments Builder // comments that Outlook renders

	openElements  []element
	sheet         styleSheet
	hasLateStyles bool // a style sheet came after text that it may apply to
	isTooDeep     bool
	// Mail repeats a few tags, so each is parsed and recorded once.
	tagCache [64]*tag
	seed     maphash.Seed
}

// Segment is a run of visible text that is entirely inside or outside a quotation.
type Segment struct {
	Text     string
	IsQuoted bool
}

type element struct {
	name string
	gap  Gap
	computedStyle
	isQuoted, preservesSpace, inTable bool
}

func renderDocument(s string, sheet styleSheet) *renderer {
	p := &renderer{tokenizer: Tokenizer{Remaining: s}, sheet: sheet, seed: maphash.MakeSeed(), openElements: make([]element, 1, 16)}
	p.openElements[0].computedStyle = computedStyle{color: black, background: white}
	p.visibleText.Grow(len(s) * 3 / 4)
	p.markup.Grow(len(s) / 4)
	for z, rawTag := &p.tokenizer, ""; ; {
		kind, enclosingRawTag := z.ReadToken(rawTag != ""), rawTag
		rawTag = ""
		switch kind {
		case html.ErrorToken:
			p.markup.AppendLine(html.UnescapeString(z.Remaining))
			p.flushSegment()
			return p
		case html.TextToken:
			p.handleText(enclosingRawTag, z.Text())
		case html.StartTagToken, html.SelfClosingTagToken:
			t := p.parseCurrentTag()
			p.handleStartTag(t)
			if t.flags&rawTextElement != 0 {
				rawTag = t.name
			}
		case html.EndTagToken:
			p.handleEndTag(p.parseEndTagName())
		case html.CommentToken, html.DoctypeToken:
			comment := string(z.Raw())
			p.markup.AppendLine(html.UnescapeString(comment))
			if prefix := strings.ToLower(comment[:min(len(comment), len("<!--[if"))]); prefix == "<!--[if" || strings.HasPrefix(prefix, "<![if") {
				_, content, _ := strings.Cut(comment, ">")
				p.conditionalComments.AppendLine(content)
			}
		}
	}
}

func (r *renderer) getCurrentElement() *element { return &r.openElements[len(r.openElements)-1] }

func (r *renderer) addText(s []byte) {
	e := r.getCurrentElement()
	if e.isTextHidden() {
		r.disguisedText.AppendText(s, false)
		if !e.isRemoved && !e.hasIllegibleFontSize {
			r.visibleText.AddGap(WordGap) // the text still occupies space
		}
		return
	}
	if e.isQuoted != r.isQuoted && len(bytes.TrimSpace(s)) > 0 && (r.isQuoted || len(r.segments) < maxSegments) {
		r.flushSegment()
		r.isQuoted = e.isQuoted
	}
	r.disguisedText.AddGap(LineGap)
	r.visibleText.AppendText(s, e.preservesSpace)
}

func (r *renderer) flushSegment() {
	r.flushAnnotations()
	if r.visibleText.Len() > 0 {
		r.segments = append(r.segments, Segment{r.visibleText.String(), r.isQuoted})
		r.visibleText = Builder{}
	}
}

func (r *renderer) flushAnnotations() {
	if r.annotations.Len() > 0 {
		r.visibleText.AppendLine(r.annotations.String())
		r.annotations = Builder{}
	}
}

func (r *renderer) addElementGap(e *element) {
	if e.gap == NoGap {
		return
	}
	r.disguisedText.AddGap(e.gap)
	if e.isRemoved {
		return
	}
	if e.gap == ParagraphGap || e.gap == LineGap && e.name != "br" {
		r.flushAnnotations()
	}
	r.visibleText.AddGap(e.gap)
}

func (r *renderer) handleStartTag(t *tag) {
	if t.flags&(tablePart|closesSibling|closesParagraph) != 0 {
		if t.flags&tablePart != 0 && !r.getCurrentElement().inTable {
			return // browsers ignore table tags outside a table
		}
		r.closeImpliedElements(t)
	}
	e := *r.getCurrentElement()
	e.name, e.gap = t.name, t.gap
	e.applyStyle(&t.style)
	e.isQuoted = e.isQuoted || t.isQuote
	e.preservesSpace = e.preservesSpace || t.name == "pre" || t.style[whiteSpaceProperty].value == valuePreformatted
	e.inTable = e.inTable || t.name == "table"
	if t.name == "br" && r.visibleText.PendingGap == LineGap && !e.isRemoved {
		e.gap = ParagraphGap
	}
	r.addElementGap(&e)
	if !e.isRemoved && (t.label != "" || t.link != "") {
		r.addAnnotations(t, &e)
	}
	switch {
	case t.flags&(voidElement|rawTextElement) != 0:
	case len(r.openElements) > maxHTMLDepth:
		r.isTooDeep = true
	default:
		r.openElements = append(r.openElements, e)
	}
}

// addAnnotations adds alt text and link targets at positions where they split no word.
func (r *renderer) addAnnotations(t *tag, e *element) {
	if e.isQuoted != r.isQuoted && (r.isQuoted || len(r.segments) < maxSegments) {
		r.flushSegment()
		r.isQuoted = e.isQuoted
	}
	if t.label != "" && (r.visibleText.PendingGap != NoGap || r.visibleText.Len() == 0) {
		r.visibleText.AppendRaw(t.label)
		r.visibleText.AddGap(WordGap)
	} else {
		r.annotations.AppendLine(t.label)
	}
	r.annotations.AppendLine(t.link)
}

// handleText processes a text token. rawTag names the enclosing raw text element, if any.
func (r *renderer) handleText(rawTag string, text []byte) {
	switch rawTag {
	case "", "textarea", "xmp", "plaintext":
		r.addText(text)
		return
	case "style":
		r.sheet.addRules(string(text))
		r.hasLateStyles = r.hasLateStyles || r.visibleText.Len()+len(r.segments) > 0
		clear(r.tagCache[:])
	}
	r.markup.AppendLine(html.UnescapeString(string(text)))
}

func (r *renderer) handleEndTag(name string) {
	if i := r.findOpenElement(name); i > 0 {
		r.closeElements(i)
	} else if name == "p" || name == "br" {
		r.addElementGap(&element{gap: LineGap, computedStyle: r.getCurrentElement().computedStyle})
	}
}

// findOpenElement returns the index of the nearest element called name, or 0. The search is bounded to stay linear.
func (r *renderer) findOpenElement(name string) int {
	const maxSearchDepth = 32
	for i := len(r.openElements) - 1; i > max(0, len(r.openElements)-maxSearchDepth); i-- {
		if r.openElements[i].name == name {
			return i
		}
	}
	return 0
}

func (r *renderer) closeElements(i int) {
	for len(r.openElements) > i {
		r.addElementGap(r.getCurrentElement())
		r.openElements = r.openElements[:len(r.openElements)-1]
	}
}

// closeImpliedElements closes the elements whose end tags are optional before t.
func (r *renderer) closeImpliedElements(t *tag) {
	const maxSearchDepth = 8
	from := len(r.openElements)
	for i := from - 1; i > max(0, from-maxSearchDepth); i-- {
		name := r.openElements[i].name
		cell := name == "td" || name == "th"
		if name == "p" || t.flags&closesSibling != 0 && name == t.name || cell && t.flags&tablePart != 0 {
			from = i
		} else if r.openElements[i].gap != NoGap {
			break
		}
	}
	r.closeElements(from)
}
