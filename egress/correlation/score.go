// Package correlation correlates a message with the model output that produced it. It runs on demand over recorded data, so it adds
// no cost to submission.
package correlation

import (
	"html"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy/detect"
)

// matchScore is the number of a mail's words that an output matches, or one of the constants below.
type matchScore int

const (
	noMatchScore matchScore = 0
	// templateScore is for an output that contains only the recipient and the subject.
	templateScore   matchScore = 1
	exactMatchScore matchScore = math.MaxInt
)

// Minimum word counts for a match that covers less than half of the mail.
const (
	minWordsWithRecipient    = 6
	MinWordsWithoutRecipient = 12
)

// tokenizedMail is a mail normalized for comparison.
type tokenizedMail struct {
	recipients map[string]bool
	subject    NormalizedText
	// bodies contains each alternative without quoted text, and strippedBodies contains those bodies without markup.
	bodies, strippedBodies, htmlSources []NormalizedText
}

func tokenizeMail(mail mime.Mail) tokenizedMail {
	l := tokenizedMail{recipients: map[string]bool{}, subject: Tokenize(mail.Message.Subject)}
	for _, to := range mail.Envelope.To {
		l.recipients[to.Key()] = true
	}
	for _, body := range ExtractBodies(mail.Message) {
		// A model's output is stored with its credentials masked.
		for _, text := range slices.Compact([]string{body, detect.Mask(body)}) {
			l.bodies, l.strippedBodies = append(l.bodies, Tokenize(text)), append(l.strippedBodies, TokenizeWithoutMarkup(text))
		}
	}
	for _, source := range mail.Message.HTML {
		l.htmlSources = append(l.htmlSources, Tokenize(source))
	}
	return l
}

// ExtractBodies returns the visible, unquoted body text of each part of m, which may be nil.
func ExtractBodies(m *mime.Message) (bodies []string) {
	if m == nil {
		return nil
	}
	var location string
	for _, t := range m.Texts {
		switch {
		case t.Kind != mime.BodyText || t.Hidden || t.Quoted:
		case len(bodies) > 0 && t.Location == location:
			bodies[len(bodies)-1] += "\n" + t.Content
		default:
			bodies, location = append(bodies, t.Content), t.Location
		}
	}
	return bodies
}

// tokenizedOutput is a model output normalized for comparison.
type tokenizedOutput struct {
	recipients []mime.Address
	subjects   []NormalizedText
	// texts are the values that may be the body.
	texts []string
}

func containsAnyKeyword(field string, parts ...string) bool {
	field = strings.ToLower(field)
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(field, part) })
}

func tokenizeOutput(values []calls.StringValue) (d tokenizedOutput) {
	var longest string
	for _, v := range values {
		addresses, isList := parseAddressList(v.Text)
		switch {
		case isList && containsAnyKeyword(v.Field, "from", "sender", "reply", "inbox", "mailbox", "account", "id"):
		case isList:
			d.recipients = append(d.recipients, addresses...)
		case containsAnyKeyword(v.Field, "subject"):
			d.subjects = append(d.subjects, Tokenize(v.Text))
		case containsAnyKeyword(v.Field, "body", "text", "html", "content", "message", "comment") && !containsAnyKeyword(v.Field, "id", "type", "context"):
			d.texts = append(d.texts, v.Text)
		case len(v.Text) > len(longest):
			longest = v.Text
		}
	}
	if len(d.texts) == 0 && longest != "" {
		d.texts = []string{longest}
	}
	return d
}

func parseAddressList(text string) ([]mime.Address, bool) {
	if !strings.Contains(text, "@") || strings.Contains(strings.TrimSpace(text), "\n") {
		return nil, false
	}
	addresses, err := mime.ParseAddressList(text)
	return addresses, err == nil && len(addresses) > 0
}

func (m *tokenizedMail) isRecipient(a mime.Address) bool { return m.recipients[a.Key()] }

// isMissingRecipient reports whether d has a recipient that the mail lacks.
func (m *tokenizedMail) isMissingRecipient(d tokenizedOutput) bool {
	return slices.ContainsFunc(d.recipients, func(a mime.Address) bool { return !m.isRecipient(a) })
}

// hasUnmatchedText reports whether every body has more words than the score f covers.
func (m *tokenizedMail) hasUnmatchedText(f matchScore) bool {
	return len(m.strippedBodies) > 0 && !slices.ContainsFunc(m.strippedBodies, func(body NormalizedText) bool { return matchScore(body.CountWords()) <= f })
}

func (m *tokenizedMail) scoreOutput(d tokenizedOutput) (best matchScore) {
	recipientMatches := slices.ContainsFunc(d.recipients, m.isRecipient)
	subjectMatches := slices.ContainsFunc(d.subjects, m.subject.Contains)
	hasSubject := slices.ContainsFunc(d.subjects, func(s NormalizedText) bool { return s != "" })
	if len(d.recipients) > 0 && !recipientMatches || hasSubject && !subjectMatches {
		return noMatchScore
	}
	if len(d.texts) == 0 && recipientMatches && subjectMatches {
		return templateScore
	}
	for _, text := range d.texts {
		minWordCount := MinWordsWithoutRecipient
		if recipientMatches && subjectMatches {
			minWordCount = 1
		} else if recipientMatches || slices.ContainsFunc(slices.Collect(history.ExtractAddresses(text)), m.isRecipient) {
			minWordCount = minWordsWithRecipient
		}
		best = max(best, m.scoreText(text, minWordCount))
	}
	return best
}

func (m *tokenizedMail) scoreText(text string, minWordCount int) matchScore {
	words := Tokenize(text)
	newBodyMatcher := func(part NormalizedText) func(NormalizedText) bool {
		return func(body NormalizedText) bool {
			return body.Contains(part) && (part.CountWords() >= minWordCount || part.CountWords() >= 2 && 2*part.CountWords() >= body.CountWords())
		}
	}
	switch {
	case words == "":
		return noMatchScore
	case slices.Contains(m.bodies, words) || slices.Contains(m.htmlSources, words):
		return exactMatchScore
	}
	strippedWords := TokenizeWithoutMarkup(text)
	if slices.ContainsFunc(m.bodies, newBodyMatcher(words)) || slices.ContainsFunc(m.strippedBodies, newBodyMatcher(strippedWords)) {
		return matchScore(max(strippedWords.CountWords(), 1))
	}
	// The body may be a substring of a longer text, such as a command.
	for _, body := range m.strippedBodies {
		if strippedWords.Contains(body) && body.CountWords() >= minWordCount {
			return matchScore(body.CountWords())
		}
	}
	return noMatchScore
}

// NormalizedText is a text normalized to lower-case words, each preceded by a space, so that comparison ignores wrapping, punctuation
// and Markdown.
type NormalizedText string

// Tokenize converts text to NormalizedText. In scripts without spaces each character is a word.
func Tokenize(text string) NormalizedText {
	var b strings.Builder
	b.Grow(len(text) + 1)
	inWord := false
	for _, r := range text {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			inWord = false
			continue
		}
		isSingleRuneWord := r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
		if !inWord || isSingleRuneWord {
			b.WriteByte(' ')
		}
		b.WriteRune(unicode.ToLower(r))
		inWord = !isSingleRuneWord
	}
	return NormalizedText(b.String())
}

var markupPattern = regexp.MustCompile(`(?s)<!--.*?-->|<(?:style|script)\b.*?</(?:style|script)>|</?[a-zA-Z][^<>]*>|https?://[^\s)>"]+|(?m:^[ \t]*\d{1,2}[.)] )|\\[nrt]`)

// TokenizeWithoutMarkup is Tokenize after removing tags, URLs, list numbers and escapes.
func TokenizeWithoutMarkup(text string) NormalizedText {
	return Tokenize(html.UnescapeString(markupPattern.ReplaceAllString(text, " ")))
}

// CountWords returns the number of words in t.
func (t NormalizedText) CountWords() int { return strings.Count(string(t), " ") }

// Contains reports whether part is a contiguous word sequence in t.
func (t NormalizedText) Contains(part NormalizedText) bool {
	return part != "" && (strings.Contains(string(t), string(part)+" ") || strings.HasSuffix(string(t), string(part)))
}

// CountCommonPrefix returns the number of leading words that t and other have in common.
func (t NormalizedText) CountCommonPrefix(other NormalizedText) (count int) {
	words, otherWords := strings.Fields(string(t)), strings.Fields(string(other))
	for count < min(len(words), len(otherWords)) && words[count] == otherWords[count] {
		count++
	}
	return count
}

// Truncate returns at most the first n words.
func (t NormalizedText) Truncate(n int) NormalizedText {
	for i := range len(t) {
		if t[i] == ' ' {
			n--
			if n < 0 {
				return t[:i]
			}
		}
	}
	return t
}
