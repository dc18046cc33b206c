package correlation

import (
	"cmp"
	"slices"
)

// toolStage ranks the likelihood that an output was sending mail when the message arrived.
type toolStage int

const (
	// A text reply may have been passed to a tool later.
	stagePlainText toolStage = iota
	stageToolReturned
	stageToolRunning
)

// candidateRank contains the criteria for ordering causes.
type candidateRank struct {
	score matchScore
	// isPartial is set when the mail contains text that the output lacks.
	isPartial bool
	// hasExtraRecipient is set when the output has a recipient that the mail lacks.
	hasExtraRecipient bool
	stage             toolStage
}

// outranks compares scores. On a tie, r must be better than b in stage or recipients and worse in neither.
func (r candidateRank) outranks(b candidateRank) bool {
	if r.score != b.score {
		return r.score > b.score
	}
	return r.stage >= b.stage && (!r.hasExtraRecipient || b.hasExtraRecipient) && (r.stage != b.stage || r.hasExtraRecipient != b.hasExtraRecipient)
}

func (s *CauseSearch) rankCause(c *Cause, tokenizedMails []tokenizedMail) {
	d := c.parseOutput()
	for _, l := range tokenizedMails {
		if f := l.scoreOutput(d); f > c.rank.score {
			c.rank = candidateRank{score: f, isPartial: l.hasUnmatchedText(f), hasExtraRecipient: l.isMissingRecipient(d)}
		}
	}
	if c.rank.score == noMatchScore || c.ToolCall == nil {
		return
	}
	c.rank.stage = stageToolReturned
	s.loadToolResult(c)
	if s.isToolRunning(*c) {
		c.rank.stage = stageToolRunning
	}
}

func (s *CauseSearch) tokenizeMails() (mails []tokenizedMail) {
	for _, mail := range s.Mails {
		mails = append(mails, tokenizeMail(mail))
	}
	return mails
}

func (s *CauseSearch) matchByContent(causes []Cause) (link Correlation) {
	tokenizedMails := s.tokenizeMails()
	var matching []Cause
	var ranks []candidateRank
	for _, c := range causes {
		s.rankCause(&c, tokenizedMails)
		if c.rank.score == noMatchScore {
			continue
		}
		matching = append(matching, c)
		if !slices.Contains(ranks, c.rank) {
			ranks = append(ranks, c.rank)
		}
	}
	slices.SortStableFunc(matching, func(a, b Cause) int { return cmp.Compare(b.rank.score, a.rank.score) })
	for _, c := range matching {
		link.Method = MatchByContent
		if slices.ContainsFunc(ranks, func(other candidateRank) bool { return other.outranks(c.rank) }) {
			link.LowerRankedCauses = append(link.LowerRankedCauses, c)
		} else {
			link.Candidates = append(link.Candidates, c)
		}
	}
	if len(link.Candidates) == 1 {
		s.addMatchCaveats(link.Candidates[0], link.LowerRankedCauses)
	}
	return link
}

// addMatchCaveats adds a note when the match is partial or depends on timing.
func (s *CauseSearch) addMatchCaveats(chosen Cause, others []Cause) {
	if chosen.rank.isPartial {
		s.addNote("the output accounts for only part of the message; the rest, such as a template or signature, came from elsewhere")
	}
	if chosen.Result != nil && chosen.rank.stage == stageToolReturned {
		s.addNote("the tool had already returned when the message arrived")
	}
	finished := chosen.rank
	finished.stage = stageToolReturned
	if slices.ContainsFunc(others, func(c Cause) bool { return c.rank == finished }) {
		s.addNote("other tool calls have the same content; this is the only one that was still running")
	}
}
