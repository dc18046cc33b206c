package console

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/outseal/outseal/egress/admin"
)

const maxRankingEntries = 8

// Charts are laid out in percent, so they fill any width while their text keeps its size.
type overviewView struct {
	admin.Overview
	Days           int
	SubmittedCount int
	Median         string
	// Scale is the maximum of the y axis.
	Scale                                    int
	Columns                                  []chartColumn
	TopRules, TopDestinations, WaitHistogram []chartBar
}

// chartColumn is one period's message count, stacked by verdict.
type chartColumn struct {
	X, Width, Middle float64
	Label, Title     string
	Segments         []columnSegment
}

type columnSegment struct {
	Class     string
	Y, Height float64
}

// chartBar is one row of a bar chart.
type chartBar struct {
	admin.NamedCount
	Width float64
}

func (v overviewView) HalfScale() int { return v.Scale / 2 }

// FormatPercentage formats n as a percentage of SubmittedCount.
func (v overviewView) FormatPercentage(n int) string {
	share := 100 * float64(n) / float64(max(1, v.SubmittedCount))
	switch {
	case share > 0 && share < 0.1:
		return "<0.1%"
	case share > 99.9 && share < 100:
		return ">99.9%"
	}
	return fmt.Sprintf("%.3g%%", math.Round(share*10)/10)
}

func (c *Console) handleOverview(r *pageRequest) (err error) {
	model := overviewView{Days: 1}
	if days, _ := strconv.Atoi(r.Form.Get("days")); days == 7 || days == admin.MaxOverviewDays {
		model.Days = days
	}
	if model.Overview, err = admin.GetOverview.Call(r.Context(), c.Service, model.Days); err != nil {
		return err
	}
	model.SubmittedCount = countSubmitted(model.Total)
	model.TopRules = buildBars(model.Rules[:min(len(model.Rules), maxRankingEntries)])
	model.TopDestinations = buildBars(model.Destinations[:min(len(model.Destinations), maxRankingEntries)])
	model.buildColumns()
	model.buildWaitHistogram()
	return c.renderPage(r, overviewPage, "Overview", model)
}

func countSubmitted(v admin.MessageCounts) int { return v.Allowed + v.Held + v.Refused }

func (v *overviewView) buildColumns() {
	maxCount := 0
	for _, period := range v.Periods {
		maxCount = max(maxCount, countSubmitted(period))
	}
	v.Scale = roundUpScale(maxCount)
	slotWidth, labelInterval := 100/float64(len(v.Periods)), 1+len(v.Periods)/6
	layout := "Jan 2"
	if v.PeriodDuration == time.Hour {
		layout = "15:04"
	}
	for i, period := range v.Periods {
		name := v.Start.Add(time.Duration(i) * v.PeriodDuration).Format(layout)
		col := chartColumn{X: slotWidth * (float64(i) + 0.14), Width: slotWidth * 0.72, Middle: slotWidth * (float64(i) + 0.5)}
		col.Title = fmt.Sprintf("%s: %d allowed, %d held, %d refused", name, period.Allowed, period.Held, period.Refused)
		if (len(v.Periods)-1-i)%labelInterval == 0 {
			col.Label = name
		}
		y := 100.0
		for _, part := range []admin.NamedCount{{Name: "allowed", N: period.Allowed}, {Name: "held", N: period.Held}, {Name: "refused", N: period.Refused}} {
			height := 100 * float64(part.N) / float64(v.Scale)
			y -= height
			col.Segments = append(col.Segments, columnSegment{part.Name, y, height})
		}
		v.Columns = append(v.Columns, col)
	}
}

// roundUpScale returns a round, even number of at least n.
func roundUpScale(n int) int {
	for power := 1; ; power *= 10 {
		for _, step := range []int{2, 4, 6, 10} {
			if step*power >= n {
				return step * power
			}
		}
	}
}

func (v *overviewView) buildWaitHistogram() {
	var waits []admin.NamedCount
	decided, cumulativeCount := v.Total.Approved+v.Total.Denied, 0
	for i, n := range v.Total.WaitBuckets {
		var name string
		switch bounds := admin.WaitBucketBounds; i {
		case 0:
			name = "under " + formatDuration(bounds[i])
		case len(bounds):
			name = "over " + formatDuration(bounds[i-1])
		default:
			name = formatDuration(bounds[i-1]) + " to " + formatDuration(bounds[i])
		}
		cumulativeCount += n
		if v.Median == "" && n > 0 && 2*cumulativeCount >= decided {
			v.Median = name
		}
		waits = append(waits, admin.NamedCount{Name: name, N: n})
	}
	if decided > 0 {
		v.WaitHistogram = buildBars(waits)
	}
}

func buildBars(counts []admin.NamedCount) (list []chartBar) {
	maxCount := 1
	for _, c := range counts {
		maxCount = max(maxCount, c.N)
	}
	for _, c := range counts {
		list = append(list, chartBar{c, 100 * float64(c.N) / float64(maxCount)})
	}
	return list
}
