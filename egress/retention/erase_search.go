package retention

import (
	"bytes"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
	"uuid"

	"golang.org/x/net/idna"
	"golang.org/x/text/unicode/norm"

	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/egress/inbound"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// addressSearch finds the owners whose content contains an address.
type addressSearch struct {
	matcher addressMatcher
	// indexKeys has the address's key in each index of owners.
	indexKeys   []ledger.IndexKey
	matchByCall map[uuid.UUID]bool
}

func newAddressSearch(r *ledger.Reader, a mime.Address) *addressSearch {
	indexKeys := []ledger.IndexKey{queue.DeriveRecipientKey(r, a), inbound.DeriveCorrespondentKey(r, a), history.DeriveMentionKey(r, a)}
	return &addressSearch{newAddressMatcher(a), indexKeys, map[uuid.UUID]bool{}}
}

// matchOwner reports whether owner contains the address. A model call is stored as a delta of its base, so it also matches
// if its base does.
func (s *addressSearch) matchOwner(r *ledger.Reader, owner uuid.UUID) bool {
	found, known := s.matchByCall[owner]
	if known {
		return found
	}
	found = slices.ContainsFunc(s.indexKeys, func(indexKey ledger.IndexKey) bool { return r.IsIndexed(indexKey, owner) }) || s.matcher.matchOwner(r, owner)
	if chain.GetClass(owner) == chain.ClassContext {
		s.matchByCall[owner] = found
		if base := findBaseCall(r, owner); !found && base != uuid.Nil() {
			found = s.matchOwner(r, base)
			s.matchByCall[owner] = found
		}
	}
	return found
}

// addBaseCalls also matches the earlier calls that store the prefix of a matching call's context.
func (s *addressSearch) addBaseCalls(r *ledger.Reader) {
	for _, indexKey := range s.indexKeys {
		for call := range r.Lookup(indexKey, ledger.Ascending) {
			for ; chain.GetClass(call) == chain.ClassContext && !s.matchByCall[call]; call = findBaseCall(r, call) {
				s.matchByCall[call] = true
			}
		}
	}
}

// findBaseCall returns the model call that call continues, or the nil id.
func findBaseCall(r *ledger.Reader, call uuid.UUID) uuid.UUID {
	for _, name := range r.ListContent(call) {
		data, _ := r.ReadContent(name) // Corrupt content has no layout.
		if base := chain.ParseLayout(data).BaseCallID; base != uuid.Nil() {
			return base
		}
	}
	return uuid.Nil()
}

// addressMatcher finds an address in stored content, in any supported encoding. Its elements are the address's
// variants, in lower case.
type addressMatcher []string

func newAddressMatcher(a mime.Address) addressMatcher {
	local := strings.TrimSuffix(a.Key(), a.Domain())
	domain, _ := idna.ToUnicode(a.Domain()) // The result is usable on error.
	variants := []string{a.Key(), local + domain, norm.NFD.String(local + domain)}
	return slices.Compact(variants)
}

func (m addressMatcher) matchOwner(r *ledger.Reader, owner uuid.UUID) bool {
	for _, name := range r.ListContent(owner) {
		if data, err := r.ReadContent(name); err == nil && m.matchContent(data) {
			return true
		}
	}
	// A provider's format can encode a whole mail in one field.
	it, isItem := queue.GetItem(r, owner)
	if !isItem || it.Channel == item.ChannelSMTP || it.Channel == item.ChannelApproval {
		return false
	}
	mails, _ := view.LoadMails(r, &it) // Unparsable content was already searched as bytes.
	return slices.ContainsFunc(mails, func(mail mime.Mail) bool { return m.matchMessage(mail.Message) })
}

func (m addressMatcher) matchContent(data []byte) bool {
	if json.Valid(data) {
		return matchJSONStrings(data, m.matchText)
	}
	if m.matchText(string(data)) {
		return true
	}
	// A stream of events has JSON on each line.
	for line := range bytes.Lines(data) {
		if start := bytes.IndexByte(line, '{'); start >= 0 && matchJSONStrings(line[start:], m.matchText) {
			return true
		}
	}
	message, err := mime.Read(mime.Canonicalize(data))
	return err == nil && m.matchMessage(message)
}

func (m addressMatcher) matchMessage(message *mime.Message) bool {
	return message != nil && (slices.ContainsFunc(message.HTML, m.matchText) ||
		slices.ContainsFunc(message.Texts, func(t mime.Text) bool { return m.matchText(t.Content) }) ||
		slices.ContainsFunc(message.Header, func(f mime.Field) bool { return m.matchText(f.Value) }) ||
		slices.ContainsFunc(message.Attachments, func(a mime.Attachment) bool { return m.matchText(a.Name) }))
}

func (m addressMatcher) matchText(text string) bool {
	if strings.Contains(text, "%40") || strings.Contains(text, `\`) && (strings.Contains(text, "@") || strings.Contains(text, `\u0040`)) {
		// A plus sign encodes a space in a URL query, but not in a path.
		matchDecoded := func(text string) bool {
			return m.matchPlainText(escapePattern.ReplaceAllStringFunc(text, decodeEscape))
		}
		if matchDecoded(text) || strings.Contains(text, "%40") && matchDecoded(strings.ReplaceAll(text, "+", " ")) {
			return true
		}
	}
	return m.matchPlainText(text)
}

// escapePattern matches the escapes of URLs and string literals, which tool output or a log may embed in other text.
var escapePattern = regexp.MustCompile(`(%[[:xdigit:]]{2})+|\\+([nrt]|x[[:xdigit:]]{2}|u[[:xdigit:]]{4})`)

func decodeEscape(escape string) string {
	if escape[0] == '%' {
		text, _ := url.PathUnescape(escape) // escapePattern matches only valid escapes.
		return text
	}
	r, _, _, _ := strconv.UnquoteChar(escape[strings.LastIndexByte(escape, '\\'):], 0)
	return string(r)
}

// matchPlainText matches whole addresses: ann@x.example does not match jo.ann@x.example or ann@x.example.net.
func (m addressMatcher) matchPlainText(text string) bool {
	if !strings.Contains(text, "@") {
		return false
	}
	text = strings.ToLower(text)
	for _, variant := range m {
		first, _ := utf8.DecodeRuneInString(variant)
		last, _ := utf8.DecodeLastRuneInString(variant)
		for before, after, found := strings.Cut(text, variant); found; before, after, found = strings.Cut(after, variant) {
			previous, _ := utf8.DecodeLastRuneInString(trimSeparator(before, strings.CutSuffix, ".", "-", "_", "+", "'"))
			next, _ := utf8.DecodeRuneInString(trimSeparator(after, strings.CutPrefix, ".", "-"))
			if !continuesAddress(first, previous) && !continuesAddress(last, next) {
				return true
			}
		}
	}
	return false
}

// continuesAddress reports whether the rune adjacent to an address's end makes it part of a longer address. Chinese,
// Japanese and Thai do not delimit an address with spaces.
func continuesAddress(end, adjacent rune) bool {
	const lastLatin = '\u024f'
	return (unicode.IsLetter(adjacent) || unicode.IsDigit(adjacent)) && (end <= lastLatin) == (adjacent <= lastLatin)
}

// trimSeparator removes one of separators, which belong to an address only if more address characters follow.
func trimSeparator(text string, cut func(text, separator string) (string, bool), separators ...string) string {
	for _, separator := range separators {
		if rest, found := cut(text, separator); found {
			return rest
		}
	}
	return text
}
