package provenance

import (
	"iter"
	"maps"
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/correlation"
	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/egress/inbound"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
	"github.com/outseal/outseal/policy/detect"
)

const (
	// minDistinctiveWords is the minimum word count for a text to identify a mail outside its own conversation.
	minDistinctiveWords = 6
	// maxConversationAge exceeds the maximum age of a base call.
	maxConversationAge = 25 * time.Hour
)

// copySearch collects the owners of model context and reports that store a mail's text.
type copySearch struct {
	reader *ledger.Reader
	texts  []correlation.NormalizedText
	copies map[uuid.UUID]bool
}

// FindCopies returns the model calls that wrote a
// message, and the calls and reports that repeat a message or an inbound mail.
func FindCopies(r *ledger.Reader, owner uuid.UUID) []uuid.UUID {
	s := copySearch{reader: r, copies: map[uuid.UUID]bool{}}
	if it, found := queue.GetItem(r, owner); found {
		s.addMessageCopies(&it)
	} else if mail, found := inbound.GetMetadata(r, owner); found {
		if message, err := mail.LoadMessage(r); err == nil && message != nil {
			s.addInboundCopies(&mail, message)
		}
	}
	return slices.SortedFunc(maps.Keys(s.copies), uuid.UUID.Compare)
}

func (s *copySearch) addMessageCopies(it *item.Item) {
	search := newSearch(s.reader, it)
	for _, mail := range search.Mails {
		s.addTexts(correlation.ExtractBodies(mail.Message))
	}
	sources, foreign := findSources(search)
	// A body that the agent also wrote for another message does not identify this one.
	if !slices.ContainsFunc(foreign, func(source correlation.Source) bool { return slices.ContainsFunc(source.Texts, s.containsLongText) }) {
		byAgent := calls.IndexByAgent.ComputeKey(s.reader, it.Agent, "")
		for id := range calls.ListIDsBetween(s.reader, byAgent, it.Received.Add(-correlation.RecentWindow), it.Received.Add(maxConversationAge)) {
			s.addIfCopy(id, correlation.MinWordsWithoutRecipient)
		}
	}
	for _, source := range sources {
		s.addTexts(source.Texts)
	}
	for _, source := range sources {
		s.copies[source.Call.ID] = true
		for id := range s.listConversationCalls(source.Cause) {
			s.addIfCopy(id, 1)
		}
	}
	s.addMentions(it.Agent, search.Recipients)
}

// addInboundCopies searches for a prefix of each body, since an agent may truncate a mail. The prefix is extended until no
// different mail of the sender has it.
func (s *copySearch) addInboundCopies(mail *inbound.Message, message *mime.Message) {
	s.addTexts(correlation.ExtractBodies(message))
	wordCounts := slices.Repeat([]int{prefixWordCount}, len(s.texts))
	for _, from := range message.From {
		for id := range s.reader.Lookup(inbound.DeriveCorrespondentKey(s.reader, from), ledger.Ascending) {
			other, found := inbound.GetMetadata(s.reader, id)
			if !found || id == mail.ID {
				continue
			}
			otherMessage, _ := other.LoadMessage(s.reader) // Content that cannot be read has no text.
			for _, body := range correlation.ExtractBodies(otherMessage) {
				otherWords := normalizeText(body)
				for i, words := range s.texts {
					if words != otherWords {
						wordCounts[i] = max(wordCounts[i], words.CountCommonPrefix(otherWords)+1)
					}
				}
			}
		}
	}
	for i, wordCount := range wordCounts {
		s.texts[i] = s.texts[i].Truncate(wordCount)
	}
	s.addMentions(mail.Agent, message.From)
}

func normalizeText(text string) correlation.NormalizedText {
	return correlation.TokenizeWithoutMarkup(detect.Mask(text))
}

func (s *copySearch) addTexts(texts []string) {
	for _, text := range texts {
		if words := normalizeText(text); words != "" && !slices.Contains(s.texts, words) {
			s.texts = append(s.texts, words)
		}
	}
}

func (s *copySearch) containsLongText(value string) bool {
	return s.containsText(value, correlation.MinWordsWithoutRecipient)
}

// containsText reports whether value contains one of the texts that have at least minWordCount words.
func (s *copySearch) containsText(value string, minWordCount int) bool {
	words := correlation.TokenizeWithoutMarkup(value)
	return slices.ContainsFunc(s.texts, func(text correlation.NormalizedText) bool {
		return text.CountWords() >= minWordCount && words.Contains(text)
	})
}

// listConversationCalls returns the source's bases, the calls based on it, and those that return its tool's result.
func (s *copySearch) listConversationCalls(source correlation.Cause) map[uuid.UUID]bool {
	r, call := s.reader, source.Call
	conversation := map[uuid.UUID]bool{call.ID: true}
	laterCalls := slices.Collect(calls.ListIDsBetween(r, calls.IndexByAgent.ComputeKey(r, call.Agent, ""), call.RequestTime, call.RequestTime.Add(maxConversationAge)))
	for _, id := range slices.Backward(laterCalls) {
		if later, err := calls.LoadCall(r, id); err == nil && conversation[later.Layout.BaseCallID] {
			conversation[id] = true
		}
	}
	if source.ToolCall != nil {
		for id := range r.LookupFrom(calls.IndexByToolResult.ComputeKey(r, call.Agent, source.ToolCall.Key()), call.ID) {
			conversation[id] = true
		}
	}
	for base := call.Layout.BaseCallID; base != uuid.Nil() && !conversation[base]; base = call.Layout.BaseCallID {
		conversation[base] = true
		call, _ = calls.LoadCall(r, base) // An erased call has no base.
	}
	return conversation
}

// addMentions searches the agent's calls, and the reports, that name one of the addresses.
func (s *copySearch) addMentions(agent string, addresses []mime.Address) {
	r, visited := s.reader, map[uuid.UUID]bool{}
	for _, address := range addresses {
		for id := range r.Lookup(history.DeriveMentionKey(r, address), ledger.Ascending) {
			if !visited[id] && (chain.GetClass(id) != chain.ClassContext || r.IsIndexed(calls.IndexByAgent.ComputeKey(r, agent, ""), id)) {
				s.addIfCopy(id, minDistinctiveWords)
			}
			visited[id] = true
		}
	}
}

// addIfCopy adds owner if its own content contains a text of at least minWordCount words.
func (s *copySearch) addIfCopy(owner uuid.UUID, minWordCount int) {
	for _, name := range s.reader.ListContent(owner) {
		data, _ := s.reader.ReadContent(name) // Damaged content is never displayed.
		for _, value := range calls.ExtractStrings(data) {
			if s.containsText(value.Text, minWordCount) {
				s.copies[owner] = true
				return
			}
		}
	}
}

// FindRetainedSourceCalls maps each of callIDs that is a source or base of a message for which isRetained is true to that message.
func FindRetainedSourceCalls(r *ledger.Reader, callIDs []uuid.UUID, isRetained func(uuid.UUID) bool) map[uuid.UUID]uuid.UUID {
	agents, isRequested := map[string]bool{}, map[uuid.UUID]bool{}
	var times []time.Time
	for _, id := range callIDs {
		if call, err := calls.LoadCall(r, id); err == nil {
			agents[call.Agent], isRequested[id], times = true, true, append(times, call.RequestTime)
		}
	}
	if len(times) == 0 {
		return nil
	}
	from, until := slices.MinFunc(times, time.Time.Compare), slices.MaxFunc(times, time.Time.Compare).Add(maxConversationAge+correlation.MentionWindow)
	messageByCall, visited := map[uuid.UUID]uuid.UUID{}, map[uuid.UUID]bool{}
	for it := range scanMessages(r, from, until) {
		if !agents[it.Agent] || !isRetained(it.ID) {
			continue
		}
		sources, _ := findSources(newSearch(r, it))
		var pending []uuid.UUID
		for _, source := range sources {
			pending = append(pending, source.Call.ID)
		}
		for ; len(pending) > 0; pending = pending[1:] {
			call, err := calls.LoadCall(r, pending[0])
			if err != nil || visited[call.ID] {
				continue
			}
			visited[call.ID], pending = true, append(pending, call.Layout.BaseCallID)
			if previous, found := findPreviousCall(r, &call); found {
				pending = append(pending, previous.ID)
			}
			if isRequested[call.ID] {
				messageByCall[call.ID] = it.ID
			}
		}
	}
	return messageByCall
}

// scanMessages yields the messages that have content and were created between from and until.
func scanMessages(r *ledger.Reader, from, until time.Time) iter.Seq[*item.Item] {
	return func(yield func(*item.Item) bool) {
		for id := range r.ScanOwners(chain.ClassMail, chain.ComputeMinID(from), chain.ComputeMinID(until)) {
			if it, err := queue.LoadItem(r, id); err == nil && !yield(&it) {
				return
			}
		}
	}
}

// findSources returns the sources of search's message, and separately the inferred ones that another message matches better.
func findSources(search *correlation.CauseSearch) (sources, foreign []correlation.Source) {
	var inferred []correlation.Source
	for _, source := range search.FindSources() {
		if source.IsInferred() {
			inferred = append(inferred, source)
		} else {
			sources = append(sources, source)
		}
	}
	if len(inferred) == 0 {
		return sources, nil
	}
	received := search.Item.Received
	for it := range scanMessages(search.Reader, received.Add(-correlation.RecentWindow), received.Add(correlation.RecentWindow)) {
		if it.ID != search.Item.ID && it.Agent == search.Item.Agent && len(inferred) > 0 {
			var matched []correlation.Source
			matched, inferred = newSearch(search.Reader, it).PartitionSources(inferred)
			foreign = append(foreign, matched...)
		}
	}
	return append(sources, inferred...), foreign
}

// newSearch returns the cause search for the item. Unreadable content is omitted.
func newSearch(r *ledger.Reader, it *item.Item) *correlation.CauseSearch {
	detail, _ := view.LoadDetailWithoutPayload(r, it)
	search, _ := newSearchFromDetail(r, it, &detail)
	return search
}
