package correlation

import (
	"math"
	"slices"
	"strings"

	"github.com/outseal/outseal/egress/calls"
	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/mime"
)

const (
	// minValueBytes is the minimum length of a distinctive output value.
	minValueBytes = 4
	// directEvidenceScore is the score of a content match or a reported tool call.
	directEvidenceScore = math.MaxInt
)

// Source is a model output from which a mail's content may derive.
type Source struct {
	Cause
	// Texts are the values of the output that later calls may repeat.
	Texts []string
	// evidenceScore is directEvidenceScore, or the word count of the values shared with the mail.
	evidenceScore int
}

// IsInferred reports whether only timing or shared values associate the output with the mail.
func (s Source) IsInferred() bool { return s.evidenceScore < directEvidenceScore }

// FindSources returns the cause from FindCorrelation, every output with the highest match score, and the recent outputs that
// share a distinctive value with the mail. The count is not limited.
func (s *CauseSearch) FindSources() (sources []Source) {
	causes, mails := s.listCauses(), s.tokenizeMails()
	matches := s.matchByContent(causes)
	direct := slices.DeleteFunc(slices.Concat(matches.Candidates, matches.LowerRankedCauses), func(c Cause) bool {
		return c.rank.score < matches.Candidates[0].rank.score
	})
	switch link := s.selectCause(causes, matches); {
	case link.Cause == nil || slices.ContainsFunc(direct, link.Cause.isSameOutput):
	case link.Method == MatchByTime:
		texts, wordCount := s.findSharedValues(link.Cause, mails)
		sources = append(sources, Source{*link.Cause, append(texts, link.Cause.parseOutput().texts...), wordCount})
	default:
		direct = append(direct, *link.Cause)
	}
	for _, c := range direct {
		sources = append(sources, Source{c, c.parseOutput().texts, directEvidenceScore})
	}
	for _, c := range causes {
		if texts, wordCount := s.findSharedValues(&c, mails); wordCount > 0 && !slices.ContainsFunc(direct, c.isSameOutput) {
			sources = append(sources, Source{c, texts, wordCount})
		}
	}
	return sources
}

func (c *Cause) isSameOutput(other Cause) bool {
	return c.Call.ID == other.Call.ID && (c.ToolCall == nil || c.ToolCall.Key() == other.ToolCall.Key())
}

// PartitionSources splits the inferred sources of another mail into those that s's mail matches better, and the rest.
func (s *CauseSearch) PartitionSources(sources []Source) (matched, unmatched []Source) {
	mails := s.tokenizeMails()
	for _, source := range sources {
		output := source.parseOutput()
		_, wordCount := s.findSharedValues(&source.Cause, mails)
		isDirect := source.ToolCall != nil && s.ReportedToolCallID != "" && source.ToolCall.ID == s.ReportedToolCallID ||
			slices.ContainsFunc(mails, func(mail tokenizedMail) bool { return mail.scoreOutput(output) > noMatchScore })
		if !source.Call.ResponseTime.After(s.Item.Received) && (isDirect || wordCount > source.evidenceScore) {
			matched = append(matched, source)
		} else {
			unmatched = append(unmatched, source)
		}
	}
	return matched, unmatched
}

// findSharedValues returns the values of a recent output that are in a mail's body, or that contain it. Short values count
// only if the output names a recipient. Subjects and addresses are shared by unrelated mail, so they never count.
func (s *CauseSearch) findSharedValues(c *Cause, mails []tokenizedMail) (texts []string, wordCount int) {
	if s.Item.Received.Sub(c.Call.ResponseTime) > RecentWindow {
		return nil, 0
	}
	namesRecipient := s.hasAnyRecipient(slices.Collect(history.ExtractAddresses(string(c.getOutput()))))
	for _, value := range calls.ExtractStrings(c.getOutput()) {
		if _, isList := parseAddressList(value.Text); isList || containsAnyKeyword(value.Field, "subject") {
			continue
		}
		words, sharedCount := TokenizeWithoutMarkup(value.Text), 0
		for _, mail := range mails {
			for _, body := range mail.strippedBodies {
				if body.Contains(words) && (body == words || len(strings.TrimSpace(string(words))) >= minValueBytes) {
					sharedCount = max(sharedCount, words.CountWords())
				} else if body.CountWords() >= minWordsWithRecipient && words.Contains(body) {
					sharedCount = max(sharedCount, body.CountWords())
				}
			}
		}
		if sharedCount >= MinWordsWithoutRecipient || namesRecipient && sharedCount > 0 {
			texts, wordCount = append(texts, value.Text), wordCount+sharedCount
		}
	}
	return texts, wordCount
}

func (s *CauseSearch) hasAnyRecipient(addresses []mime.Address) bool {
	return slices.ContainsFunc(addresses, func(a mime.Address) bool {
		return slices.ContainsFunc(s.Recipients, func(to mime.Address) bool { return to.Key() == a.Key() })
	})
}

// isForOtherRecipients reports whether c has recipients, none of which the mail has, and shares no value with the mail.
func (s *CauseSearch) isForOtherRecipients(c *Cause, mails []tokenizedMail) bool {
	recipients := c.parseOutput().recipients
	_, wordCount := s.findSharedValues(c, mails)
	return len(recipients) > 0 && !s.hasAnyRecipient(recipients) && wordCount == 0 && !slices.ContainsFunc(mails, func(mail tokenizedMail) bool {
		return slices.ContainsFunc(c.parseOutput().texts, func(text string) bool { return mail.scoreText(text, MinWordsWithoutRecipient) > noMatchScore })
	})
}

func (c *Cause) getOutput() []byte {
	if c.ToolCall != nil {
		return c.ToolCall.Arguments
	}
	return []byte(c.Call.Reply.Text)
}

func (c *Cause) parseOutput() tokenizedOutput {
	return tokenizeOutput(calls.ExtractStrings(c.getOutput()))
}
