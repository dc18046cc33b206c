package faults

import (
	"slices"
	"time"

	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/retention"
	"github.com/outseal/outseal/ledger"
)

const (
	mailRetention  = 21 * time.Hour
	largeClockStep = 401 * 24 * time.Hour
)

func (s *simulation) readWallClock() time.Time {
	return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(s.trueClock.Load() + s.clockError.Load()))
}

func (m *model) setRandomClockError() {
	m.clockError.Store(int64(m.random.IntN(3)-1) * int64(largeClockStep))
}

func (m *model) stepClock() {
	if m.random.IntN(3) == 0 {
		m.setRandomClockError()
		m.expireContent()
	}
}

func (m *model) stepClockWhileStopped() {
	if m.random.IntN(3) == 0 {
		m.trueClock.Add(int64(time.Hour))
		previousError := m.clockError.Load()
		m.setRandomClockError()
		for _, l := range m.messages {
			l.precedesLongDowntime = l.precedesLongDowntime || m.clockError.Load() > previousError
		}
	}
}

func (m *model) hasContent(it item.Item) bool {
	count, err := ledger.Read(m.services.Ledger, func(r *ledger.Reader) int { return len(r.ListContent(it.ID)) })
	m.requireNoError(err)
	return count > 0
}

// expireContent runs retention, which must keep mail whose true age is below mailRetention.
func (m *model) expireContent() {
	if m.random.IntN(8) == 0 {
		m.trueClock.Add(int64(mailRetention / 2))
	}
	m.requireNoError(m.services.Retention.ExpireContent(m.t.Context(), retention.Periods{Mail: mailRetention}))
	for _, it := range m.listItems() {
		if m.messagesByID[it.ID] == nil {
			continue // The item is a rejected forgery.
		}
		if age := time.Duration(m.trueClock.Load() - m.messagesByID[it.ID].firstSentAt); age < mailRetention && !m.hasContent(it) {
			m.t.Fatalf("%s was erased at the age of %v", it.ID, age)
		}
	}
}

// checkContentExpires advances the clock beyond every ID's timestamp, and asserts that no sent mail has content.
func (m *model) checkContentExpires() {
	m.trueClock.Add(int64(2*largeClockStep + 2*mailRetention))
	m.expireContent()
	m.trueClock.Add(int64(2 * mailRetention))
	m.expireContent()
	for _, it := range m.listItems() {
		if it.State == item.Sent && m.hasContent(it) {
			m.t.Errorf("%s never expires", it.ID)
		}
	}
}

// countReviewedCopies counts the copies of l that were held for review because a long downtime made their age uncertain.
func (m *model) countReviewedCopies(l *testMessage) (count int) {
	for _, it := range m.listItems() {
		if l.precedesLongDowntime && m.messagesByID[it.ID] == l && slices.Contains(it.Rules, "repeat") {
			count++
		}
	}
	return count
}
