package page

import (
	"math"
	"testing"
	"time"

	"github.com/muster/muster/internal/model/traffic"
)

func TestAChartHasGapsWhereNothingIsKnown(t *testing.T) {
	line, area := paths([]float64{math.NaN(), 1, 2, math.NaN(), 0}, 2)
	if want := "M1 50 1.5 50 2.5 0H3M4 100 4.5 100H5"; line != want {
		t.Errorf("the line is %q, want %q", line, want)
	}
	if want := "M1 50 1.5 50 2.5 0H3V100H1zM4 100 4.5 100H5V100H4z"; area != want {
		t.Errorf("the area is %q, want %q", area, want)
	}
}

func TestChartsSayTheirPeaksInWords(t *testing.T) {
	now := time.Now().Truncate(traffic.Step)
	history := traffic.Series{History: []traffic.Point{
		{Start: now.Add(-2 * time.Minute), Counts: traffic.Counts{Requests: 300, Errors: 75}},
		{Start: now.Add(-time.Minute), Counts: traffic.Counts{Requests: 600}},
		// The step that is not over would show as a fall in the rate.
		{Start: now, Counts: traffic.Counts{Requests: 1}},
	}}
	charts := chartsOf(history, now, nil)
	for i, want := range []string{"peak 20/s, 1 min ago", "peak 25%, 2 min ago", ""} {
		if charts[i].Peak != want || charts[i].Now != "" {
			t.Errorf("%s has the peak %q and now %q, want %q and nothing", charts[i].Title, charts[i].Peak, charts[i].Now, want)
		}
	}
	if steps := charts[0].Steps; steps[0] != "" || steps[len(steps)-1] != "" || steps[len(steps)-2] != "0/s, 30 s ago" {
		t.Errorf("the steps of the rate are %q", steps)
	}
	if charts := chartsOf(traffic.Series{}, now, nil); charts != nil {
		t.Errorf("with no request there are charts: %v", charts)
	}
}

func TestRoundingHidesNoErrorAndNoSuccess(t *testing.T) {
	for share, want := range map[float64]string{0: "0%", 1e-7: "<0.01%", 0.00123: "0.12%", 0.0999: "10%", 0.9999: "99%", 1: "100%"} {
		if got := formatShare(share); got != want {
			t.Errorf("%v is written %q, want %q", share, got, want)
		}
	}
}
