package detect

import "sort"

const (
	minKeyLength    = 15       // minimum key length in bytes
	keyContextBytes = 80       // bytes before a key that may contain the provider name
	windowSize      = 32 << 10 // much larger than maxKeyLength, the overlap between windows
)

// Effects of a byte on a run of visible ASCII.
const (
	endsRun       = 0
	needsDecoding = 1 // a line break, or the start of a character that may fold
	extendsRun    = 0xFF
)

var runEffectByByte = newByteTable(func(c byte) uint8 {
	switch {
	case c > ' ' && c < foldedNonASCII:
		return extendsRun
	case c == '\r', c == '\n', c == foldedInvisible, mayStartFoldedCharacter(c):
		return needsDecoding
	}
	return endsRun
})

// readUnwrappedChar is foldCharacter that treats a line wrap as an invisible character.
func readUnwrappedChar(text string, i int) (c byte, next int) {
	if text[i] == '\r' || text[i] == '\n' {
		next, paragraph := skipLineBreak(text, i)
		if paragraph {
			return ' ', next
		}
		return foldedInvisible, next
	}
	c, size := foldCharacter(text, i)
	if c != foldedInvisible && runEffectByByte[c] != extendsRun {
		c = ' '
	}
	return c, i + size
}

// findKeyCandidate finds the next run that could contain a key: long, with a digit or several capitals. Other text is not
// scanned again.
func findKeyCandidate(text string, i int) (start int, ok bool) {
	for {
		start, end := findLongRun(text, i)
		if end < 0 {
			return 0, false
		}
		capitals := 0
		for i = start; i < len(text); {
			c, next := text[i], i+1
			if runEffectByByte[c] != extendsRun {
				c, next = readUnwrappedChar(text, i)
				if c == ' ' {
					break
				}
			}
			if isUpper(c) {
				capitals++
			}
			if isDigit(c) || capitals > 3 || c == '_' {
				return start, true
			}
			i = next
		}
		i = max(i, end)
	}
}

// findLongRun returns the first minKeyLength consecutive characters from text[i], not counting wraps and invisible
// characters. end is negative if there are none.
func findLongRun(text string, i int) (start, end int) {
	for run := 0; i < len(text); {
		// run counts the characters from start up to i. The inner loop, which reads nearly every byte, has no branch that
		// depends on word lengths.
		carried, from := run, i
		for ; i < len(text) && run < minKeyLength; i++ {
			effect := runEffectByByte[text[i]]
			if effect == needsDecoding {
				break
			}
			run = (run + 1) & int(effect)
		}
		if carried == 0 || run != carried+i-from {
			start = i - run
		}
		if run >= minKeyLength {
			return start, i
		}
		if i < len(text) {
			var c byte
			c, i = readUnwrappedChar(text, i)
			if c == ' ' {
				run = 0
			} else if c != foldedInvisible {
				run++
			}
		}
	}
	return 0, -1
}

// scanWindow is a range of the text folded to ASCII, with its lines unwrapped.
type scanWindow struct {
	buf      []byte
	mappings []offsetMapping
}

// offsetMapping maps buf[bufferOffset:] to text[sourceOffset:] up to the next mapping. The preceding bytes end at
// text[previousEnd]; anything between the two was dropped.
type offsetMapping struct{ bufferOffset, previousEnd, sourceOffset int }

// load fills the window from text[from:], until there is no long run past text[key] for keyContextBytes. It reports whether
// the buffer filled first.
func (w *scanWindow) load(text string, from, key int) (end int, full bool) {
	buf, i := w.buf[:0], from
	w.mappings = append(w.mappings[:0], offsetMapping{0, from, from})
	for run, lastLong := 0, 0; i < len(text) && len(buf) < windowSize; {
		plain := i
		for limit := min(len(text), i+windowSize); i < limit && runEffectByByte[text[i]] == extendsRun; {
			i++
		}
		buf = append(buf, text[plain:i]...)
		run += i - plain
		if run >= minKeyLength || i <= key {
			lastLong = len(buf)
		}
		if i == len(text) || len(buf) >= windowSize {
			break
		}
		c, next := readUnwrappedChar(text, i)
		if c == foldedInvisible {
			w.addMapping(offsetMapping{len(buf), i, next})
		} else {
			buf = append(buf, c)
			if next > i+1 {
				w.addMapping(offsetMapping{len(buf), next, next})
			}
		}
		i = next
		if c == ' ' {
			run = 0
			if len(buf)-lastLong > keyContextBytes {
				break
			}
		} else if c != foldedInvisible {
			run++
		}
	}
	w.buf = buf
	return i, len(buf) >= windowSize
}

func (w *scanWindow) addMapping(s offsetMapping) {
	if last := &w.mappings[len(w.mappings)-1]; last.bufferOffset == s.bufferOffset {
		last.sourceOffset = s.sourceOffset
		return
	}
	w.mappings = append(w.mappings, s)
}

// findMapping returns the last mapping at or before buf[at].
func (w *scanWindow) findMapping(at int) offsetMapping {
	return w.mappings[sort.Search(len(w.mappings), func(i int) bool { return w.mappings[i].bufferOffset > at })-1]
}

// findLastJoinOffset returns the last offset inside buf[start:end] where a wrap or an invisible character was dropped, or start if
// there is none.
func (w *scanWindow) findLastJoinOffset(start, end int) int {
	for s := w.findMapping(end - 1); s.bufferOffset > start; s = w.findMapping(s.bufferOffset - 1) {
		if s.previousEnd < s.sourceOffset {
			return s.bufferOffset
		}
	}
	return start
}

func (w *scanWindow) mapStartOffset(at int) int {
	s := w.findMapping(at)
	return s.sourceOffset + at - s.bufferOffset
}

func (w *scanWindow) mapEndOffset(at int) int {
	if s := w.findMapping(at); s.bufferOffset == at {
		return s.previousEnd
	}
	return w.mapStartOffset(at)
}

// isWordBoundary reports whether a word can start or end at buf[at]: at a non-alphanumeric byte, at a removed line break, or
// after an escape such as
// or %3D in a JSON or form body.
func (w *scanWindow) isWordBoundary(at int) bool {
	b := w.buf
	if at == 0 || at == len(b) || !isAlnum(b[at-1]) || !isAlnum(b[at]) {
		return true
	}
	if at >= 2 && b[at-2] == '\\' || at >= 3 && b[at-3] == '%' {
		return true
	}
	s := w.findMapping(at)
	return s.bufferOffset == at && s.previousEnd < s.sourceOffset
}
