package measure

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// Sizes in bytes.
const (
	KiB = 1 << 10
	MiB = 1 << 20
)

// Milliseconds keeps the fraction.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Samples are measurements of one thing, in any order. A statistic of none is NaN.
type Samples []float64

// Of takes one sample from each run.
func Of[Run any](runs []Run, pick func(Run) float64) Samples {
	samples := make(Samples, len(runs))
	for i, run := range runs {
		samples[i] = pick(run)
	}
	return samples
}

// Median is the middle sample, or the mean of the two in the middle.
func (s Samples) Median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// Percentile is the least sample that p percent of them do not exceed. Of 100 or fewer, the 99th is
// thus the worst or next to it.
func (s Samples) Percentile(p float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	rank := int(math.Ceil(p * float64(len(s)) / 100))
	return slices.Sorted(slices.Values(s))[max(rank, 1)-1]
}

// String is the median, and the range if they differ: "3.52 (3.40–4.11)".
func (s Samples) String() string {
	if len(s) == 0 || Number(slices.Min(s)) == Number(slices.Max(s)) {
		return Number(s.Median())
	}
	return fmt.Sprintf("%s (%s–%s)", Number(s.Median()), Number(slices.Min(s)), Number(slices.Max(s)))
}

// Number has three significant digits, or all those before the point. NaN is a dash.
func Number(x float64) string {
	switch {
	case math.IsNaN(x):
		return "–"
	case x == 0 || math.IsInf(x, 0):
		return fmt.Sprint(x)
	}
	decimals := 2 - int(math.Floor(math.Log10(math.Abs(x))))
	return strconv.FormatFloat(x, 'f', max(decimals, 0), 64)
}
