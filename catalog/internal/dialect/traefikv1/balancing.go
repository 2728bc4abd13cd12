package traefikv1

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/routing"
)

func (f *frontend) balance() routing.Balance {
	switch l := f.first(labelMethod, labelOldMethod); strings.ToLower(l.value) {
	case "", "wrr":
	case "drr":
		f.warn(l, errors.New("drr is approximated: instances with fewer open requests are preferred, whatever their errors"), "use wrr, with a health check")
		return routing.LeastRequest
	default:
		f.ignore(l, fmt.Errorf("%.80q is neither wrr nor drr", l.value))
	}
	return routing.RoundRobin
}

var notInCookieName = regexp.MustCompile("[^A-Za-z0-9!#$%&'*+.^`|~-]")

func (f *frontend) sticky(backend string) []routing.Step {
	var step routing.Sticky
	switch {
	case f.flag(labelSticky, false):
		// By default each backend has its own name, since several may share a host.
		own := fmt.Sprintf("_%05x", crc32.ChecksumIEEE([]byte(backend))>>12)
		step.Cookie = cmp.Or(notInCookieName.ReplaceAllString(f.text(labelCookieName), "_"), own)
		step.Secure = f.flag(labelCookieSecure, false)
		sameSite := f.labels[labelCookieSameSite]
		step.SameSite = SameSite[strings.ToLower(sameSite.value)]
		if step.SameSite == "" && sameSite.value != "" {
			f.ignore(sameSite, fmt.Errorf("%.80q is none of lax, strict and none", sameSite.value))
		}
	case f.flag(labelOldSticky, false):
		step.Cookie = "_TRAEFIK_BACKEND"
	default:
		return nil
	}
	if err := routing.ValidateSteps(step); err != nil {
		f.ignore(f.labels[labelCookieName], err)
		return nil
	}
	f.warn(f.first(labelSticky, labelOldSticky), ErrStickyCookie, StickyCookieFix)
	return []routing.Step{step}
}

func (f *frontend) maxConn() []routing.Step {
	amount := f.number(labelMaxConn, 1, math.MaxInt32)
	if amount == 0 {
		return nil
	}
	if per := f.labels[labelMaxConnPer]; per.value != "" && per.value != "request.host" {
		f.warn(per, fmt.Errorf("the limit of %d is for all requests to the backend together, not for each %.80q", amount, per.value),
			"raise backend.maxconn.amount to what the whole backend can take, and count by request.host")
	} else {
		f.warn(f.labels[labelMaxConn], errors.New("the limit is for all hosts together, and the rest get 503 in place of 429"), "set it to what the whole backend can take")
	}
	return []routing.Step{routing.LimitConcurrency{Max: uint32(amount)}} //nolint:gosec // Its range is checked.
}

var breakerTerm = regexp.MustCompile(`(NetworkErrorRatio\(\s*\)|ResponseCodeRatio\(\s*5\d\d\s*,[\d\s,]*\))\s*>=?\s*(\d*\.?\d+)`)

// ejection turns a circuit breaker's expression into outlier detection, by its first ratio of errors.
func (f *frontend) ejection() routing.Ejection {
	l := f.first(labelBreaker, labelOldBreaker)
	if l.value == "" {
		return routing.Ejection{}
	}
	term := breakerTerm.FindStringSubmatch(l.value)
	if term == nil {
		f.warn(l, errors.New("it is ignored, since Envoy can only eject instances for network errors and 5xx answers"),
			"use NetworkErrorRatio() > 0.5 or ResponseCodeRatio(500, 600, 0, 600) > 0.5")
		return routing.Ejection{}
	}
	ratio, _ := strconv.ParseFloat(term[2], 64) // One that is too large is infinite.
	if term[0] == l.value && (ratio > 1 || ratio == 1 && !strings.Contains(l.value, ">=")) {
		// It never holds, which is how a breaker is turned off.
		return routing.Ejection{}
	}
	ejection := routing.Ejection{Percent: uint32(min(max(math.Round(ratio*100), 1), 100)), NetworkOnly: strings.HasPrefix(term[1], "Network"), For: 10 * time.Second}
	f.warn(l, fmt.Errorf("it is approximated: an instance is set aside when %d%% of its requests fail, and the backend as a whole stays open", ejection.Percent),
		"remove it, and use a health check")
	return ejection
}

func (f *frontend) check() (routing.Check, address.Port) {
	path := f.labels[labelCheckPath]
	if path.value == "" {
		if l := f.first(labelCheckInterval, labelCheckPort, labelCheckScheme, labelCheckHost, labelCheckHeaders); l.value != "" {
			f.warn(l, errors.New("there is no check without a path"), "add backend.healthcheck.path")
		}
		return routing.Check{}, address.Port{}
	}
	port := address.Port{Number: uint16(f.number(labelCheckPort, 0, math.MaxUint16))} //nolint:gosec // Its range is checked.
	check := routing.Check{
		Type: routing.HTTPCheck, Path: "/" + strings.TrimPrefix(path.value, "/"), Host: f.text(labelCheckHost),
		Interval: 30 * time.Second, Timeout: 5 * time.Second, AcceptRedirects: true, Elsewhere: port.IsSet(),
	}
	if l := f.labels[labelCheckInterval]; l.value != "" {
		if interval, err := time.ParseDuration(l.value); err == nil && interval >= 100*time.Millisecond {
			check.Interval = interval
		} else {
			f.ignore(l, fmt.Errorf("%.80q is not a duration of 100ms or more, such as 10s", l.value))
		}
	}
	switch l := f.labels[labelCheckScheme]; strings.ToLower(l.value) {
	case "":
	case "http":
		check.TLS = routing.CheckInPlainText
	case "https":
		check.TLS = routing.CheckOverTLS
	default:
		f.ignore(l, fmt.Errorf("%.80q is neither http nor https", l.value))
	}
	for _, h := range f.headerList(f.labels[labelCheckHeaders]) {
		if strings.EqualFold(h.name, "host") {
			check.Host = cmp.Or(check.Host, h.value)
		} else {
			check.Headers += h.name + ": " + h.value + "\n"
		}
	}
	if err := (routing.Upstream{Check: check}).Validate(); err != nil {
		f.warn(path, err, "correct the backend.healthcheck labels; until then there is no check")
		return routing.Check{}, address.Port{}
	}
	return check, port
}
