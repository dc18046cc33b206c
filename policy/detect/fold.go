package detect

import (
	"unicode"
	"unicode/utf8"
)

// Results of foldCharacter that are not ASCII characters.
const (
	foldedInvisible = 0
	foldedNonASCII  = utf8.RuneSelf
)

// foldCharacter returns the ASCII equivalent of the character at text[i], and its size in bytes. All detectors use this
// normalization.
func foldCharacter(text string, i int) (c byte, size int) {
	c = text[i]
	if c < utf8.RuneSelf {
		return c, 1
	}
	return foldMultibyte(text[i:])
}

func foldMultibyte(text string) (c byte, size int) {
	r, size := utf8.DecodeRuneInString(text)
	switch {
	case r >= 0xFF01 && r <= 0xFF5E: // full-width forms
		return byte(r - 0xFF01 + '!'), size
	case r == 0xA0, r >= 0x2000 && r <= 0x200A, r == 0x202F, r == 0x205F, r == 0x3000:
		return ' ', size
	case r == 0x85, r == 0x2028, r == 0x2029:
		return '\n', size
	case r == 0xAD, r >= 0x300 && r <= 0x36F, r >= 0x200B && r <= 0x200F, r >= 0x202A && r <= 0x202E,
		r >= 0x2060 && r <= 0x206F, r >= 0xFE00 && r <= 0xFE0F, r == 0xFEFF, r >= 0xE0000 && r <= 0xE01EF:
		return foldedInvisible, size
	case r >= 0x2010 && r <= 0x2013, r == 0x2212:
		return '-', size
	case r == 0x2014, r == 0x2015: // a long dash separates clauses, as a comma does
		return ',', size
	case r >= 0x2018 && r <= 0x201B, r == 0xB4, r == 0x2BC, r == 0x2032:
		return '\'', size
	case r >= 0x201C && r <= 0x201F, r == 0xAB, r == 0xBB:
		return '"', size
	}
	return foldedNonASCII, size
}

// mayStartFoldedCharacter reports whether c can start a character that is invisible or folds to part of a key or number.
// Fast loops skip all other non-ASCII bytes.
func mayStartFoldedCharacter(c byte) bool {
	return c == 0xC2 || c == 0xCC || c == 0xCD || c == 0xE2 || c == 0xEF || c == 0xF3
}

// readVisibleChar is foldCharacter that skips invisible characters. It returns the offset after the character, and a space at
// the end of the text.
func readVisibleChar(text string, i int) (c byte, next int) {
	for i < len(text) {
		c, size := foldCharacter(text, i)
		i += size
		if c != foldedInvisible {
			return c, i
		}
	}
	return ' ', i
}

func readPreviousVisibleChar(text string, i int) (c byte, start int) {
	for i > 0 {
		_, size := utf8.DecodeLastRuneInString(text[:i])
		i -= size
		if c, _ := foldCharacter(text, i); c != foldedInvisible {
			return c, i
		}
	}
	return ' ', 0
}

// skipLineBreak skips the line break at text[i] and the following indentation or quote markers. paragraph is true if a blank
// line follows, and false for a line wrap.
func skipLineBreak(text string, i int) (next int, paragraph bool) {
	lines := 0
	for ; i < len(text); i++ {
		switch text[i] {
		case '\n':
			lines++
		case '\r', ' ', '\t', '>':
		default:
			return i, lines > 1
		}
	}
	return i, lines > 1
}

func isDigit(c byte) bool  { return c-'0' < 10 }
func isUpper(c byte) bool  { return c-'A' < 26 }
func isLetter(c byte) bool { return (c|0x20)-'a' < 26 }
func isAlnum(c byte) bool  { return isLetter(c) || isDigit(c) }

// sanitizeRune maps r for a one-line excerpt without terminal or bidirectional controls. The result is negative for a
// dropped rune.
func sanitizeRune(r rune) rune {
	switch {
	case r == foldedInvisible, unicode.Is(unicode.Cf, r):
		return -1
	case unicode.IsSpace(r), unicode.IsControl(r):
		return ' '
	}
	return r
}

// newByteTable tabulates f, for loops that run once per byte of the input.
func newByteTable(f func(c byte) uint8) (table [256]uint8) {
	for c := range table {
		table[c] = f(byte(c))
	}
	return table
}

// newByteSet tabulates contains as 1 or 0, so that entries can be combined without a branch.
func newByteSet(contains func(c byte) bool) (table [256]uint8) {
	for c := range table {
		if contains(byte(c)) {
			table[c] = 1
		}
	}
	return table
}
