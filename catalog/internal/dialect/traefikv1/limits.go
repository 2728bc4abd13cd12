package traefikv1

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/routing"
)

const maxRateSets = 8

// rateLabel matches a label of a set of rates, and captures the set's name.
var rateLabel = regexp.MustCompile(`^frontend\.rateLimit\.rateSet\.([^ .]+)\.(?:period|average|burst)$`)

func (f *frontend) rateLimits() {
	var sets []string
	for _, l := range f.under(labelRateSets) {
		if parts := rateLabel.FindStringSubmatch(l.name); parts != nil {
			sets = append(sets, parts[1])
		}
	}
	sets = slices.Compact(sets)
	per := f.labels[labelRatePer]
	switch {
	case len(sets) == 0 && per.key == "":
	case len(sets) == 0 || per.key == "":
		f.warn(cmp.Or(per, f.under("frontend.rateLimit.")[0]), errors.New("there is no limit without both an extractorFunc and a rateSet"), "add what is missing")
	case len(sets) > maxRateSets:
		f.refuse(per, fmt.Errorf("it has more than %d sets of rates", maxRateSets), "use fewer")
	default:
		for _, set := range sets {
			limit, err := f.rateLimit(labelRateSets+set+".", per.value)
			added := f.guard(per, limit, err)
			if added {
				f.warn(per, ErrRateLimit, RateLimitFix)
			}
		}
	}
}

// rateLimit reads one set of rates, whose labels begin with set.
func (f *frontend) rateLimit(set, per string) (limit routing.RateLimit, err error) {
	switch header, isHeader := strings.CutPrefix(per, "request.header."); {
	case isHeader && header != "":
		limit.PerHeader = header
	case per == "request.host":
		limit.PerHeader = "host"
	case per == "client.ip":
		limit.PerClient = true
	default:
		return limit, fmt.Errorf("%.80q is none of client.ip, request.host and request.header.NAME", per)
	}
	period := f.text(set + "period")
	if period != "" && strings.Trim(period, "0123456789") == "" {
		period += "s"
	}
	if limit.Per, err = time.ParseDuration(period); err != nil {
		return limit, fmt.Errorf("the period %.80q is not a duration such as 10s", period)
	}
	average, badAverage := f.labels[set+"average"].number(1, math.MaxInt32)
	burst, badBurst := f.labels[set+"burst"].number(1, math.MaxInt32)
	limit.Requests, limit.Burst = uint32(average), uint32(burst) //nolint:gosec // Their range is checked.
	return limit, cmp.Or(badAverage, badBurst)
}

func (f *frontend) limitBody() {
	l := f.labels[labelMaxBody]
	most, err := l.number(math.MinInt64, math.MaxInt64)
	if err == nil && most <= 0 {
		return
	}
	added := f.guard(l, routing.LimitBody{Max: most}, err)
	if added && most > routing.MaxBufferedBody {
		f.warn(l, ErrBufferedBody, BufferedBodyFix)
	}
}
