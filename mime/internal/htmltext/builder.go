package htmltext

import "strings"

// Gap is a separator between two runs of text. Of adjacent gaps, the widest is written.
type Gap uint8

// The separators, in increasing order of width.
const (
	NoGap Gap = iota
	WordGap
	CellGap
	LineGap
	ParagraphGap
)

// Builder lays out text as a browser does, with runs of white space as one gap.
type Builder struct {
	strings.Builder
	PendingGap Gap
}

// AddGap requests a separator of at least g before the next text.
func (b *Builder) AddGap(g Gap) { b.PendingGap = max(b.PendingGap, g) }

func (b *Builder) flushGap(n int) {
	if b.Cap()-b.Len() < n+2 {
		b.Grow(n + 2) // Grow doubles the capacity; append would add 25%
	}
	if b.PendingGap != NoGap && b.Len() > 0 {
		b.WriteString([...]string{"", " ", "\t", "\n", "\n\n"}[b.PendingGap])
	}
	b.PendingGap = NoGap
}

// AppendRaw writes s unchanged.
func (b *Builder) AppendRaw(s string) {
	if s != "" {
		b.flushGap(len(s))
		b.WriteString(s)
	}
}

// AppendLine writes s on a line of its own.
func (b *Builder) AppendLine(s string) {
	b.AddGap(LineGap)
	b.AppendRaw(s)
	b.AddGap(LineGap)
}

// AppendText writes s and, unless preserveSpace is set, collapses its white space. It overwrites s.
func (b *Builder) AppendText(s []byte, preserveSpace bool) {
	if preserveSpace {
		b.AppendRaw(string(s))
		return
	}
	n, endsWithSpace := 0, false
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == 0xc2 && i+1 < len(s) && s[i+1] == 0xa0 { // a no-break space
			c, i = ' ', i+1
		}
		endsWithSpace = isSpace(c)
		switch {
		case !endsWithSpace:
			s[n], n = c, n+1
		case n == 0:
			b.AddGap(WordGap)
		case s[n-1] != ' ':
			s[n], n = ' ', n+1
		}
	}
	if endsWithSpace && n > 0 {
		n--
	}
	if n > 0 {
		b.flushGap(n)
		b.Write(s[:n])
	}
	if endsWithSpace {
		b.AddGap(WordGap)
	}
}

func isSpace(c byte) bool {
	return c <= ' ' && (c == ' ' || c == '\t' || c == '\n' || c == '\r' || c == '\f')
}
