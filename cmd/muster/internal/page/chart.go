package page

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/traffic"
)

// chartHeight is the height of a chart in the units of its SVG, in which each step is one wide.
const chartHeight = 100

// chart is one measure over the last 15 minutes, ready for its template.
type chart struct {
	// Name is also the class that gives it its colour.
	Name, Title string
	// Now is the value of the last minute, and Aside says more of it. Peak is empty where there is no value at all.
	Now, Aside, Peak string
	// Line and Area are SVG paths of the measure, and Lower is that of a second one below it.
	Line, Area, Lower string
	// Steps has a sentence on each step, or "" where nothing is known.
	Steps []string
}

// measure gives the value of a step, or NaN if it has none.
type measure func(traffic.Point) float64

func latencyAt(q float64) measure {
	return func(p traffic.Point) float64 {
		if d, known := p.Latency.Quantile(q); known {
			return d.Seconds()
		}
		return math.NaN()
	}
}

func errorShare(p traffic.Point) float64 {
	if p.Requests == 0 {
		return math.NaN()
	}
	return p.ErrorRate()
}

// rates returns the requests a second of each step. Nothing is known of the steps before the first request, since the
// server may not have run then, nor of the last, which is not over.
func rates(points []traffic.Point) []float64 {
	first := slices.IndexFunc(points, func(p traffic.Point) bool { return p.Requests > 0 })
	values := make([]float64, len(points))
	for i, p := range points {
		values[i] = float64(p.Requests) / traffic.Step.Seconds()
		if first < 0 || i < first || i == len(points)-1 {
			values[i] = math.NaN()
		}
	}
	return values
}

// chartsOf returns the charts of requests, errors and latency, or none if no request is known.
func chartsOf(history traffic.Series, at time.Time, now *load) []chart {
	if len(history.History) == 0 {
		return nil
	}
	// An error share is drawn against 5% at least, so that one failure in a thousand is no mountain.
	const leastShare = 0.05
	points := history.Points(at)
	tails := lists.Map(points, latencyAt(0.99))
	requests := plot(rates(points), 0, formatRate)
	errors := plot(lists.Map(points, errorShare), leastShare, formatShare)
	latency := plot(tails, 0, formatSeconds)
	latency.Lower, _ = paths(lists.Map(points, latencyAt(0.5)), peakOf(tails))
	requests.Name, requests.Title = "requests", "Requests"
	errors.Name, errors.Title = "errors", "Errors"
	latency.Name, latency.Title = "latency", "Latency, p99"
	if now != nil {
		requests.Now, errors.Now, latency.Now = now.Rate(), now.Failed(), now.Tail()
		errors.Aside = fmt.Sprintf("%s of %s", number(int(now.Errors)), number(int(now.Requests))) //nolint:gosec // They are a minute's.
		latency.Aside = when(now.Median() != "", "median "+now.Median())
	}
	return []chart{requests, errors, latency}
}

// plot draws values against their peak, or against least if that is more.
func plot(values []float64, least float64, format func(float64) string) (c chart) {
	peak := peakOf(values)
	c.Line, c.Area = paths(values, max(peak, least))
	for i, value := range values {
		ago := roughDuration(time.Duration(len(values)-1-i)*traffic.Step) + " ago"
		if i == len(values)-1 {
			ago = "now"
		}
		c.Steps = append(c.Steps, when(!math.IsNaN(value), format(value)+", "+ago))
		if value == peak {
			c.Peak = "peak " + format(value) + when(peak > 0, ", "+ago)
		}
	}
	return c
}

// peakOf returns the highest of the values that are known, or 0.
func peakOf(values []float64) (peak float64) {
	for _, value := range values {
		if value > peak {
			peak = value
		}
	}
	return peak
}

// paths returns the SVG paths of the line through some values and of the area below it, on a scale up to top. Both have
// gaps where a value is NaN.
func paths(values []float64, top float64) (line, area string) {
	var lines, areas strings.Builder
	y := func(i int) int {
		return chartHeight - int(math.Round(chartHeight*values[i]/max(top, math.SmallestNonzeroFloat64)))
	}
	for start := 0; start < len(values); start++ {
		if math.IsNaN(values[start]) {
			continue
		}
		var run strings.Builder
		fmt.Fprintf(&run, "M%d %d", start, y(start))
		end := start
		for ; end < len(values) && !math.IsNaN(values[end]); end++ {
			fmt.Fprintf(&run, " %d.5 %d", end, y(end))
		}
		fmt.Fprintf(&run, "H%d", end)
		lines.WriteString(run.String())
		fmt.Fprintf(&areas, "%sV%dH%dz", run.String(), chartHeight, start)
		start = end
	}
	return lines.String(), areas.String()
}

// sparkline is the chart in a row of a list: the areas of all requests, and of those that failed.
type sparkline struct{ Requests, Errors, Description string }

// sparklineOf draws a history by the minute.
func sparklineOf(history traffic.Series, at time.Time) sparkline {
	const stepsPerMinute = int(time.Minute / traffic.Step)
	var requests, errors []float64
	var total traffic.Counts
	points := history.Points(at)
	for minute := range slices.Chunk(points, stepsPerMinute) {
		var sum traffic.Counts
		for _, p := range minute {
			sum.Add(p.Counts)
		}
		total.Add(sum)
		requests, errors = append(requests, float64(sum.Requests)), append(errors, float64(sum.Errors))
	}
	s := sparkline{Description: fmt.Sprintf("%d requests and %d errors in 15 minutes", total.Requests, total.Errors)}
	s.Requests, s.Errors = bars(requests, peakOf(requests)), bars(errors, peakOf(requests))
	return s
}

// bars returns the SVG path of a bar for each value, on a scale up to top. Any that is above 0 is high enough to be seen.
func bars(values []float64, top float64) string {
	const leastHeight = 8
	var path strings.Builder
	for i, value := range values {
		if value > 0 {
			fmt.Fprintf(&path, "M%d %dv-%.0fh.8V%[2]dz", i, chartHeight, max(leastHeight, chartHeight*value/top))
		}
	}
	return path.String()
}
