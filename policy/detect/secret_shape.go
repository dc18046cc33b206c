package detect

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
)

const maxKeyLength = 1500

// secretRule is a pattern with precomputed properties. They reject most non-matches before the regular expression runs or is
// compiled.
type secretRule struct {
	id               string
	captureGroup     int // the submatch holding the secret
	minEntropy       float64
	pattern          func() *regexp.Regexp
	allowlistPattern func() *regexp.Regexp // values that providers publish as examples; nil if none

	minLen, maxLen       int
	isAnchored           bool // a match starts at the keyword
	requiresProviderName bool // the value is identified only by the preceding provider name
	allowsSpaces         bool // a match may contain spaces

	// Word boundaries are checked outside the pattern, because a line wrap is also a boundary.
	needsStartBoundary, needsEndBoundary bool

	requiredRuns []requiredRun
}

// requiredRun specifies that every match has length consecutive bytes of set before offset end.
type requiredRun struct {
	byteSet              [256]bool
	length, maxEndOffset int
}

func newSecretRule(spec ruleSpec) (*secretRule, []string) {
	source := strings.ReplaceAll(spec.Regex, `\b`, ``)
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		panic(fmt.Errorf("detect: secret rule %s: %w", spec.ID, err))
	}
	r := &secretRule{
		id:                   spec.ID,
		captureGroup:         spec.SecretGroup,
		minEntropy:           min(max(spec.Entropy, 2.5), 3.5),
		requiresProviderName: strings.Contains(source, namedAssignmentPattern),
		allowsSpaces:         strings.Contains(source, assignmentPattern) || spec.ID == privateKeyLabel,
		needsStartBoundary:   strings.HasPrefix(strings.TrimPrefix(spec.Regex, "(?i)"), `\b`),
		needsEndBoundary:     strings.HasSuffix(spec.Regex, `\b`),
	}
	r.needsStartBoundary = r.needsStartBoundary || r.requiresProviderName // "Betsy" is not Etsy
	if r.captureGroup == 0 && tree.MaxCap() > 0 && (r.allowsSpaces || !strings.HasPrefix(source, "http")) {
		r.captureGroup = 1
	}
	r.minLen, r.maxLen = computeLengthBounds(tree)
	r.collectRequiredRuns(tree, 0)

	keywords, _ := listLiteralPrefixes(tree)
	r.isAnchored = !slices.ContainsFunc(keywords, func(k string) bool { return len(k) < 3 || strings.HasPrefix(k, "http") })
	if r.isAnchored {
		source = `^(?:` + source + `)`
	} else {
		keywords = spec.Keywords
	}
	r.pattern = compileLazily(source)
	for _, list := range spec.Allowlists {
		if len(list.Regexes) > 0 && r.minLen == r.maxLen { // a variable-length key could be padded to match an example
			r.allowlistPattern = compileLazily(strings.Join(list.Regexes, "|"))
		}
	}
	return r, dropPrefixedKeywords(keywords)
}

func compileLazily(source string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(source) })
}

func dropPrefixedKeywords(keywords []string) (kept []string) {
	slices.Sort(keywords)
	for _, k := range keywords {
		if len(kept) == 0 || !strings.HasPrefix(k, kept[len(kept)-1]) {
			kept = append(kept, k)
		}
	}
	return kept
}

// listLiteralPrefixes returns lowercase literals, one of which is a prefix of every match of re. whole reports that the
// literals are complete matches.
func listLiteralPrefixes(re *syntax.Regexp) (list []string, whole bool) {
	const maxPrefixCount = 32
	switch re.Op {
	case syntax.OpEmptyMatch:
		return []string{""}, true
	case syntax.OpLiteral:
		return []string{strings.ToLower(string(re.Rune))}, true
	case syntax.OpCapture:
		return listLiteralPrefixes(re.Sub[0])
	case syntax.OpQuest:
		list, whole = listLiteralPrefixes(re.Sub[0])
		return append(list, ""), whole
	case syntax.OpCharClass:
		for i := 0; i < len(re.Rune); i += 2 {
			for c := re.Rune[i]; c <= re.Rune[i+1]; c++ {
				list = append(list, strings.ToLower(string(c)))
				if len(list) > 4 {
					return []string{""}, false
				}
			}
		}
		return list, true
	case syntax.OpAlternate:
		whole = true
		for _, sub := range re.Sub {
			more, all := listLiteralPrefixes(sub)
			list, whole = append(list, more...), whole && all
		}
		return list, whole
	case syntax.OpConcat:
		list, whole = []string{""}, true
		for i := 0; whole && i < len(re.Sub); i++ {
			var tails, longer []string
			tails, whole = listLiteralPrefixes(re.Sub[i])
			if len(list)*len(tails) > maxPrefixCount {
				return list, false
			}
			for _, head := range list {
				for _, tail := range tails {
					longer = append(longer, head+tail)
				}
			}
			list = longer
		}
		return list, whole
	default:
		return []string{""}, false
	}
}

func computeLengthBounds(re *syntax.Regexp) (lo, hi int) {
	switch re.Op {
	case syntax.OpLiteral:
		lo, hi = len(re.Rune), len(re.Rune)
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		lo, hi = 1, 1
	case syntax.OpCapture, syntax.OpConcat:
		for _, sub := range re.Sub {
			l, h := computeLengthBounds(sub)
			lo, hi = lo+l, hi+h
		}
	case syntax.OpAlternate:
		lo = maxKeyLength
		for _, sub := range re.Sub {
			l, h := computeLengthBounds(sub)
			lo, hi = min(lo, l), max(hi, h)
		}
	case syntax.OpQuest:
		_, hi = computeLengthBounds(re.Sub[0])
	case syntax.OpStar:
		hi = maxKeyLength
	case syntax.OpPlus:
		lo, _ = computeLengthBounds(re.Sub[0])
		hi = maxKeyLength
	case syntax.OpRepeat:
		lo, hi = computeLengthBounds(re.Sub[0])
		lo, hi = lo*re.Min, hi*re.Max
		if re.Max < 0 {
			hi = maxKeyLength
		}
	default:
	}
	return lo, min(hi, maxKeyLength)
}

// collectRequiredRuns records the long repeats of a character class that re requires. At
// most lead bytes of a match come before re.
func (r *secretRule) collectRequiredRuns(re *syntax.Regexp, lead int) {
	switch {
	case re.Op == syntax.OpCapture, re.Op == syntax.OpConcat:
		for _, sub := range re.Sub {
			r.collectRequiredRuns(sub, lead)
			_, hi := computeLengthBounds(sub)
			lead += hi
		}
	case re.Op == syntax.OpRepeat && re.Min >= 8 && re.Sub[0].Op == syntax.OpCharClass:
		found := requiredRun{length: re.Min, maxEndOffset: lead + re.Min}
		for ranges := re.Sub[0].Rune; len(ranges) > 0; ranges = ranges[2:] {
			for c := ranges[0]; c <= min(ranges[1], foldedNonASCII-1); c++ {
				found.byteSet[c] = true
			}
		}
		r.requiredRuns = append(r.requiredRuns, found)
	}
}

func (r *secretRule) hasRequiredRuns(b []byte) bool {
	for i := range r.requiredRuns {
		need, within := &r.requiredRuns[i], b
		if r.isAnchored {
			within = b[:min(len(b), need.maxEndOffset)]
		}
		if !need.occursIn(within) {
			return false
		}
	}
	return true
}

// occursIn probes backwards from the end of each candidate range, and so skips most bytes.
func (r *requiredRun) occursIn(b []byte) bool {
	for start, good := 0, 0; start+r.length <= len(b); {
		i := start + r.length
		for i > good && r.byteSet[b[i-1]] {
			i--
		}
		if i <= good {
			return true
		}
		start, good = i, start+r.length
	}
	return false
}
