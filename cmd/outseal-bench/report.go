package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// targetResult holds one target's measurements. Its rates are medians over the rounds.
type targetResult struct {
	Scenario          string  `json:"scenario"`
	Target            string  `json:"side"`
	MessageCount      int     `json:"messages"`
	MessagesPerSecond float64 `json:"per_second"`
	// RelativeRange is the range of the rounds' rates divided by their median.
	RelativeRange float64 `json:"spread"`
	// RateRatio is the first target's rate divided by this target's rate, per round.
	RateRatio float64 `json:"ratio"`
	// P50 and P99 are percentiles of the acknowledgement latency.
	P50       float64 `json:"p50_ms"`
	P99       float64 `json:"p99_ms"`
	PeakMB    float64 `json:"peak_mb,omitzero"`
	CPUMicros float64 `json:"cpu_us_per_message,omitzero"`
	// DiskBytes is the directory's growth per message, which in a short run is mostly write-ahead log.
	DiskBytes float64 `json:"disk_bytes_per_message,omitzero"`
}

func summarizeRounds(scenario string, s benchTarget, rounds, baselineRounds []roundResult) targetResult {
	var rates, ratios, latenciesMillis []float64
	for i, r := range rounds {
		rates, ratios = append(rates, r.rate), append(ratios, baselineRounds[i].rate/r.rate)
		for _, latency := range r.latencies {
			latenciesMillis = append(latenciesMillis, float64(latency)/float64(time.Millisecond))
		}
	}
	rate, messages, used := computeQuantile(rates, 0.5), float64(len(latenciesMillis)), s.monitor.accumulated
	return targetResult{
		Scenario: scenario, Target: s.name, MessageCount: len(latenciesMillis),
		MessagesPerSecond: rate, RelativeRange: (slices.Max(rates) - slices.Min(rates)) / rate, RateRatio: computeQuantile(ratios, 0.5),
		P50: computeQuantile(latenciesMillis, 0.5), P99: computeQuantile(latenciesMillis, 0.99),
		PeakMB: s.monitor.peakBytes / mb, CPUMicros: used.cpuMicros / messages, DiskBytes: used.diskBytes / messages,
	}
}

// computeQuantile sorts values in place and interpolates between the two nearest to q.
func computeQuantile(values []float64, q float64) float64 {
	slices.Sort(values)
	position := q * float64(len(values)-1)
	lowerIndex := int(position)
	return values[lowerIndex] + (position-float64(lowerIndex))*(values[min(lowerIndex+1, len(values)-1)]-values[lowerIndex])
}

const tableHeader = `| Scenario | Side | Per second | Spread | First ÷ this | p50 ms | p99 ms | Peak MB | CPU µs each | Disk bytes each |
|---|---|--:|--:|--:|--:|--:|--:|--:|--:|
`

func (r targetResult) formatRow() string {
	cells := []string{r.Scenario, r.Target, formatMeasurement(r.MessagesPerSecond), fmt.Sprintf("%.0f%%", 100*r.RelativeRange)}
	for _, value := range []float64{r.RateRatio, r.P50, r.P99, r.PeakMB, r.CPUMicros, r.DiskBytes} {
		cells = append(cells, formatMeasurement(value))
	}
	return "| " + strings.Join(cells, " | ") + " |"
}

func formatMeasurement(value float64) string {
	switch {
	case value <= 0:
		return ""
	case value < 10:
		return fmt.Sprintf("%.2f", value)
	}
	return fmt.Sprintf("%.0f", value)
}
