package page

import (
	"math"
	"strconv"
	"time"

	"github.com/muster/muster/internal/model/traffic"
)

// load is the requests of something in the last minute. A nil one means that no proxy has reported any.
type load struct {
	traffic.Counts
	perSecond float64
}

// loadOf returns the load that some counts of a snapshot come to.
func loadOf(window traffic.Snapshot, counts traffic.Counts) *load {
	if counts.Requests == 0 {
		return nil
	}
	return &load{counts, window.Rate(counts)}
}

func (l *load) rate() float64 {
	if l == nil {
		return 0
	}
	return l.perSecond
}

// Rate, Failed, Median and Tail are for showing. The last two are empty where latency is not known.
func (l *load) Rate() string   { return formatRate(l.perSecond) }
func (l *load) Failed() string { return formatShare(l.ErrorRate()) }
func (l *load) Median() string { return l.quantile(0.5) }
func (l *load) Tail() string   { return l.quantile(0.99) }

func (l *load) quantile(q float64) string {
	d, known := l.Latency.Quantile(q)
	return when(known, formatSeconds(d.Seconds()))
}

// String is a clause such as "12/s, 3% errors".
func (l *load) String() string { return l.Rate() + when(l.Errors > 0, ", "+l.Failed()+" errors") }

// significant writes a number with two significant digits, or as a whole number from 10 on.
func significant(x float64) string {
	if x >= 9.95 {
		return number(int(math.Round(x)))
	}
	if x > 0 && x < 0.01 {
		return "<0.01"
	}
	return strconv.FormatFloat(x, 'g', 2, 64)
}

func formatRate(perSecond float64) string { return significant(perSecond) + "/s" }

// formatShare writes a share from 0 to 1 in percent. Only none and all are 0% and 100%.
func formatShare(share float64) string {
	if share < 1 {
		share = min(share, 0.99)
	}
	return significant(100*share) + "%"
}

func formatSeconds(seconds float64) string {
	if seconds >= 1 {
		return significant(seconds) + " s"
	}
	return significant(seconds*float64(time.Second/time.Millisecond)) + " ms"
}
