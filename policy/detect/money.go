package detect

import (
	"math"
	"strings"
)

type amountSpan struct {
	start, end int
	value      float64
	currency   string
}

// Values in phrases/money.txt that identify a word's role in a number. The value -2 marks "a", which equals 1 only before
// words such as "hundred".
const (
	connectorValue = -1 // "and", "of"
	centCurrency   = "cent"
)

// dollarSigns maps the letters before "$" to a currency code.
var dollarSigns = map[string]string{
	"US": "USD", "C": "CAD", "CA": "CAD", "A": "AUD", "AU": "AUD", "NZ": "NZD",
	"S": "SGD", "HK": "HKD", "MX": "MXN", "R": "BRL", "NT": "TWD",
}

// parseAmounts replaces each amount in the sentence with one #money token.
func (scanner *phraseScanner) parseAmounts(completeCount int) {
	kept, minIndex := 0, 0 // tokens before minIndex are part of an earlier amount
	for i := 0; i < scanner.tokenCount; i++ {
		t := scanner.tokens[i]
		if i < completeCount && scanner.lexicon.flags[t.word]&flagCurrency != 0 {
			if s, first, end, ok := scanner.parseAmountAround(i, minIndex); ok {
				scanner.addAmount(s)
				kept -= i - first
				t = token{s.start, s.end, moneyWord, scanner.tokens[first].startsClause}
				scanner.flags |= scanner.lexicon.flags[moneyWord]
				i, minIndex = end-1, end
			}
		}
		scanner.tokenBuffer[kept] = t
		kept++
	}
	scanner.tokenCount = copy(scanner.tokens[:], scanner.tokenBuffer[:kept])
}

func (scanner *phraseScanner) getNode(i int) *trieNode {
	return &scanner.lexicon.nodes[scanner.tokens[i].word]
}

// countVisibleCharacters counts the visible characters of token i, up to 5.
func (scanner *phraseScanner) countVisibleCharacters(i int) (n int) {
	for at := scanner.tokens[i].start; at < scanner.tokens[i].end && n < 5; n++ {
		_, at = readVisibleChar(scanner.text, at)
	}
	return n
}

func (scanner *phraseScanner) isAdjacentToPrevious(i int) bool {
	return scanner.tokens[i-1].end == scanner.tokens[i].start
}

// parseAmountAround reads the amount, tokens [first, end), whose currency is token at.
func (scanner *phraseScanner) parseAmountAround(at, minIndex int) (s amountSpan, first, end int, ok bool) {
	s.currency, first = scanner.getNode(at).currency, at
	if scanner.tokens[at].word == dollarWord && at > minIndex && scanner.isAdjacentToPrevious(at) {
		if currency, ok := dollarSigns[strings.ToUpper(scanner.text[scanner.tokens[at-1].start:scanner.tokens[at-1].end])]; ok {
			s.currency, first = currency, at-1
		}
	}
	var before, after float64
	from, to := first, at+1
	// Only currency symbols and codes precede their number: "in euros 3 times" is not an amount.
	if to < scanner.tokenCount && scanner.tokens[to].word == numberWord && scanner.countVisibleCharacters(at) <= 3 && (!scanner.tokens[to].startsClause || scanner.text[scanner.tokens[at].end] == ':') {
		after, to = scanner.parseNumber(to, scanner.tokenCount)
	}
	if !scanner.tokens[first].startsClause && (to == at+1 || !scanner.isAdjacentToPrevious(at+1)) {
		from, before = scanner.parseNumberBefore(first, minIndex)
	}
	switch {
	case to > at+1 && (from == first || after > before && !scanner.isAdjacentToPrevious(first)):
		s.value, end = after, to
		// "$500 CAD" and "$5 million dollars" name their currency twice.
		if end < scanner.tokenCount && scanner.getNode(end).currency != "" && isLetter(scanner.text[scanner.tokens[end].start]) && !scanner.tokens[end].startsClause &&
			scanner.tokens[at].word == dollarWord && scanner.getNode(end).currency != centCurrency {
			if first == at {
				s.currency = scanner.getNode(end).currency
			}
			end++
		}
	case from < first:
		s.value, first, end = before, from, at+1
	default:
		return s, 0, 0, false
	}
	if s.currency == centCurrency {
		s.value, s.currency = s.value/100, "USD"
	}
	s.start, s.end = scanner.tokens[first].start, scanner.tokens[end-1].end
	return s, first, end, true
}

func (scanner *phraseScanner) parseNumberBefore(end, minIndex int) (first int, value float64) {
	last := end
	if last > minIndex+1 && scanner.getNode(last-1).value == connectorValue && (scanner.getNode(last-2).value >= 1e6 || scanner.countVisibleCharacters(last-1) > 3) {
		last-- // "2 millions d'euros", "500 Canadian dollars"
	}
	first = end
	for i := last - 1; i >= max(minIndex, last-12) && (scanner.tokens[i].word == numberWord || scanner.getNode(i).value != 0); i-- {
		if v, to := scanner.parseNumber(i, last); to == last {
			first, value = i, v
		} else if scanner.tokens[i].word == numberWord {
			break
		}
	}
	return first, value
}

// parseNumber reads a number in digits, words or both from tokens [i, limit).
func (scanner *phraseScanner) parseNumber(i, limit int) (value float64, end int) {
	var total, group float64
	first, figure := i, scanner.tokens[i].word == numberWord
	end = i
	if figure {
		for i++; i < limit && scanner.isThousandsGroup(i); {
			i++
		}
		group, end = parseNumeral(scanner.text[scanner.tokens[first].start:scanner.tokens[i-1].end]), i
	}
	for ; i < limit && (i == first || !scanner.tokens[i].startsClause); i++ {
		v, short := scanner.getNode(i).value, scanner.countVisibleCharacters(i) == 1
		switch {
		case v == 0, figure && v < 100, v >= 100 && short && (!figure || v > 1e3 && !scanner.isAdjacentToPrevious(i)), v == connectorValue && i == first:
			return total + group, end
		case v < 0:
			continue
		case v < 100 || v < 1000 && v != 100:
			group += v
		case group == 0 && !figure && total == 0:
			group = v
			if v > 100 {
				total, group = v, 0
			}
		case v == 100:
			group = max(group, 1) * v
		default:
			total, group = total+group*v, 0
		}
		end = i + 1
	}
	return total + group, end
}

// isThousandsGroup reports whether token i is the "200" of "1 200".
func (scanner *phraseScanner) isThousandsGroup(i int) bool {
	t, last := scanner.tokens[i], scanner.tokens[i-1]
	if t.word != numberWord || last.end-last.start > 3 || t.end-t.start < 3 || t.end-t.start > 3 && isDigit(scanner.text[t.start+3]) {
		return false
	}
	c, size := foldCharacter(scanner.text, last.end)
	return c == ' ' && last.end+size == t.start && isDigit(scanner.text[t.start+1]) && isDigit(scanner.text[t.start+2])
}

// parseNumeral accepts 1,200.50, 1.200,50 and 1 200,50. A single separator before three digits is a thousands separator,
// which yields the larger value.
func parseNumeral(figure string) float64 {
	var value, beforeMark float64
	var mark, earlier byte
	decimals := 0
	for i := 0; i < len(figure); {
		c, size := foldCharacter(figure, i)
		i += size
		switch {
		case isDigit(c):
			value, decimals = min(value*10+float64(c-'0'), 1e100), decimals+1
		case c == '.', c == ',':
			earlier, mark, beforeMark, decimals = mark, c, value, 0
		}
	}
	if mark == 0 || mark == earlier || decimals == 3 && earlier == 0 && beforeMark != 0 {
		return value
	}
	if decimals > 15 {
		return beforeMark
	}
	return value / math.Pow10(decimals)
}
