package ledger

import (
	"slices"
	"time"
	"uuid"

	"github.com/outseal/outseal/ledger/chain"
)

// While the process runs, the monotonic clock detects a step of the wall clock. Across a restart, downtime and a forward
// step are indistinguishable. Downtime therefore counts towards an age only up to a limit, and only after the clock has
// continued without a backward step.
const (
	// stepTolerance is the largest wall/monotonic clock difference that is not a step.
	stepTolerance = time.Minute
	// maxShortDowntime is the longest downtime that needs no confirmation.
	maxShortDowntime = time.Hour
	// maxDowntime caps the downtime of one restart. Any excess is reported as a step.
	maxDowntime = 30 * 24 * time.Hour
	// confirmationPeriod must pass before downtime counts. Each later downtime
	// contributes at most maxConfirmingDowntime, so a second step confirms nothing.
	confirmationPeriod    = 7 * 24 * time.Hour
	maxConfirmingDowntime = 24 * time.Hour
	maxSegments           = 500
)

// clockSegment is a period in which the wall clock was continuous.
type clockSegment struct {
	// MinIDTime is the earliest time in an id of the segment. It precedes Start by the
	// time for which a step may have gone unobserved.
	MinIDTime time.Time `json:"from,omitzero"`
	Start     time.Time `json:"start,omitzero"`
	End       time.Time `json:"end"`
	// Downtime is the assumed server downtime before Start.
	Downtime time.Duration `json:"downtime,omitzero"`
}

// Timeline is the history of the wall clock, from which the age of an ID is computed.
type Timeline struct {
	// Segments are in order of occurrence. The first has no Start.
	Segments []clockSegment `json:"segments"`
	// Skew is the sum of all steps.
	Skew time.Duration `json:"skew,omitzero"`
	// BackwardStep is the size of the last backward step, until a forward one undoes it.
	BackwardStep time.Duration `json:"backward_step,omitzero"`
	// LongDowntimeAt is the result of Tx.GetLongDowntime.
	LongDowntimeAt time.Time `json:"long_downtime,omitzero"`
}

func (t *Timeline) getCurrentSegment() *clockSegment { return &t.Segments[len(t.Segments)-1] }

// addRestart continues the timeline at now after a stop, and returns the step that this implies.
func (t *Timeline) addRestart(now time.Time) (step time.Duration) {
	gap, next := now.Sub(t.getCurrentSegment().End), clockSegment{MinIDTime: now.Add(-stepTolerance), Start: now, End: now}
	switch {
	case -stepTolerance <= gap && gap <= maxShortDowntime:
		t.getCurrentSegment().End = now
		return 0
	case gap < 0:
		step = gap
	case t.isCorrection(gap) && gap-t.BackwardStep <= maxDowntime:
		step = min(gap, t.BackwardStep)
	case gap > maxDowntime:
		step, next.Downtime = gap-maxShortDowntime, maxDowntime
		t.LongDowntimeAt = t.getCurrentSegment().End.Add(maxShortDowntime/2 - t.Skew)
	default:
		next.Downtime = gap
	}
	t.addSegment(next, step)
	return step
}

// addUptime continues the timeline at now after elapsed monotonic time, and returns the step that this implies.
func (t *Timeline) addUptime(now time.Time, elapsed time.Duration) (step time.Duration) {
	current := t.getCurrentSegment()
	current.End = current.End.Add(elapsed)
	step = now.Sub(current.End)
	if step.Abs() <= stepTolerance {
		current.End = now
		return 0
	}
	t.addSegment(clockSegment{MinIDTime: now.Add(-elapsed - stepTolerance), Start: now, End: now}, step)
	return step
}

// isCorrection reports whether a forward jump may undo the last backward step.
func (t *Timeline) isCorrection(jump time.Duration) bool {
	return t.BackwardStep > maxShortDowntime && jump >= t.BackwardStep-maxShortDowntime
}

func (t *Timeline) addSegment(next clockSegment, step time.Duration) {
	t.Skew += step
	if step < 0 {
		t.BackwardStep = -step
		// The unconfirmed downtime may have been the forward step that this one undoes.
		for i, remaining := len(t.Segments)-1, -step; i > t.findLastConfirmedIndex(); i-- {
			revoked := min(remaining, t.Segments[i].Downtime)
			t.Segments[i].Downtime -= revoked
			remaining -= revoked
		}
	} else if t.isCorrection(step) {
		t.BackwardStep = 0
	}
	t.Segments = append(t.Segments, next)
	t.mergeSegments()
}

// findLastConfirmedIndex returns the index of the last segment whose Downtime counts.
func (t *Timeline) findLastConfirmedIndex() int {
	var later time.Duration
	for i := len(t.Segments) - 1; i > 0; i-- {
		s := t.Segments[i]
		later += s.End.Sub(s.Start)
		if later >= confirmationPeriod {
			return i
		}
		later += min(s.Downtime, maxConfirmingDowntime)
	}
	return 0
}

// mergeSegments merges segments separated only by confirmed downtime. Above maxSegments it merges the oldest two, whose IDs
// then age from the later End.
func (t *Timeline) mergeSegments() {
	for i := t.findLastConfirmedIndex(); i > 0; i-- {
		if previous, s := &t.Segments[i-1], t.Segments[i]; s.Start.Sub(previous.End) == s.Downtime {
			previous.End = s.End
			t.Segments = slices.Delete(t.Segments, i, i+1)
		}
	}
	if len(t.Segments) > maxSegments {
		end := slices.MaxFunc(t.Segments[:2], func(a, b clockSegment) int { return a.End.Compare(b.End) }).End
		t.Segments = slices.Replace(t.Segments, 0, 2, clockSegment{Start: end, End: end})
	}
}

// ComputeAge returns a lower bound on the time since id was generated. If the wall clock passed id's timestamp more than
// once, the latest occurrence counts.
func (t *Timeline) ComputeAge(id uuid.UUID) time.Duration {
	created, lastConfirmed := chain.GetIDTime(id), t.findLastConfirmedIndex()
	var sinceEnd time.Duration
	// An ID outside all segments was generated during downtime. It ages from the next server start.
	var fallback time.Duration
	for i, s := range slices.Backward(t.Segments) {
		// After a crash, End is the time of the last save.
		if !created.Before(s.MinIDTime) && created.Before(s.End.Add(2*timelineSaveInterval)) {
			if created.Before(s.Start) {
				created = s.Start
			}
			return sinceEnd + max(0, s.End.Sub(created))
		}
		if i == 0 {
			break
		}
		sinceEnd += s.End.Sub(s.Start)
		if fallback == 0 && created.Before(s.MinIDTime) && created.After(t.Segments[i-1].End) {
			fallback = max(sinceEnd, 1)
		}
		if i <= lastConfirmed {
			sinceEnd += s.Downtime
		}
	}
	return fallback
}

// GetLongDowntime returns a MonotonicNow value within the last downtime of over 30 days, or the zero time. That downtime may
// have been a clock step, so the age of an earlier value is only a lower bound.
func (tx *Tx) GetLongDowntime() time.Time { return tx.ledger.clock.timeline.LongDowntimeAt }

const timelineSaveInterval = 10 * time.Minute

var timelineTable = NewTable[Timeline]("timeline")

// clockState is the last observation of the clocks. Ledger.mu guards it.
type clockState struct {
	timeline Timeline
	// uptime and suspendTime are the readings at the timeline's end.
	uptime, suspendTime time.Duration
	nextSaveUptime      time.Duration
	// startupStep is the step found by Open, until ObserveClock has returned it.
	startupStep time.Duration
	// isAfterLongDowntime is set while startupStep may be downtime.
	isAfterLongDowntime bool
}

// ClockObservation is the result of ObserveClock.
type ClockObservation struct {
	Timeline Timeline
	// Step is how far the wall clock has jumped since the last observation.
	Step time.Duration
	// Elapsed is the monotonic time since the last observation.
	Elapsed time.Duration
	// IsAfterLongDowntime is set when Step may instead be downtime of over 30 days.
	IsAfterLongDowntime bool
}

// loadTimeline continues the saved timeline, or begins one at the last record.
func (c *clockState) loadTimeline(r *Reader, size uint64) error {
	now := r.ledger.Now()
	timeline, _ := timelineTable.Get(r, nil)
	if len(timeline.Segments) == 0 {
		timeline.Segments = []clockSegment{{End: now}}
		if size > 0 {
			line, _ := r.readLine(size)
			if last, err := chain.ParseRecord(line); err == nil {
				timeline.Segments[0].End = last.Time
			}
		}
	}
	previousDowntime := timeline.LongDowntimeAt
	step, uptime := timeline.addRestart(now), r.ledger.opts.Uptime()
	*c = clockState{timeline: timeline, uptime: uptime, suspendTime: readSuspendTime(), nextSaveUptime: uptime, startupStep: step}
	c.isAfterLongDowntime = !timeline.LongDowntimeAt.Equal(previousDowntime)
	return r.err
}

// ObserveClock compares the wall clock with the monotonic clock. It returns each step once, so the caller must handle it in
// tx. Call it once per transaction.
func (tx *Tx) ObserveClock() ClockObservation {
	l := tx.ledger
	previous := l.clock
	next := clockState{timeline: previous.timeline, uptime: l.opts.Uptime(), suspendTime: readSuspendTime(), nextSaveUptime: previous.nextSaveUptime}
	next.timeline.Segments = slices.Clone(next.timeline.Segments)
	suspended := (next.suspendTime - previous.suspendTime).Round(time.Second)
	elapsed := next.uptime - previous.uptime + suspended
	step := next.timeline.addUptime(tx.now, elapsed)
	if step < 0 {
		resetLastIDTimestamp()
	}
	if step != 0 || suspended > 0 || next.uptime >= next.nextSaveUptime {
		timelineTable.Put(tx, nil, next.timeline)
		next.nextSaveUptime = next.uptime + timelineSaveInterval
	}
	tx.OnApplied(func() { l.clock = next })
	return ClockObservation{Timeline: next.timeline, Step: previous.startupStep + step, Elapsed: elapsed, IsAfterLongDowntime: previous.isAfterLongDowntime}
}

// MonotonicNow is Now without wall clock steps. Compare it only with other MonotonicNow values.
func (tx *Tx) MonotonicNow() time.Time {
	c := &tx.ledger.clock
	return c.timeline.getCurrentSegment().End.Add(tx.ledger.opts.Uptime() - c.uptime - c.timeline.Skew)
}
