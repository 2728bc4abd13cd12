package routing

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
)

// The limits on what a route holds.
const (
	// MaxTextLength is for a path, a header's value and the like.
	MaxTextLength   = 2048
	maxDestinations = 32
	maxListLength   = 256
	longestDuration = 10000 * time.Hour
)

// Validate checks a rule for HTTP. The errors of this file's methods are clauses for people.
func (r Rule) Validate() error { return r.validate(Host, Path, Method, Header, Query, ClientIP, Draw) }

// ValidateTCP checks a rule for TCP.
func (r Rule) ValidateTCP() error { return r.validate(Host, ClientIP, ALPN) }

func (r Rule) validate(subjects ...Subject) error {
	if len(r) > MaxMatches {
		return errTooManyMatches
	}
	for _, match := range r {
		if len(match) > MaxConditions {
			return errTooManyConditions
		}
		for _, c := range match {
			applies := Ensure(slices.Contains(subjects, c.Subject), "the rule has a condition that does not apply to this kind of route")
			if err := cmp.Or(applies, c.validateKey(), c.validateValue()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c Condition) validateKey() error {
	if c.Subject == Header {
		return ValidateHeaderName(c.Key)
	}
	return Ensure(c.Subject != Query || c.Key != "" && len(c.Key) <= maxListLength, "%q is not the name of a query parameter", c.Key)
}

func (c Condition) validateValue() error {
	switch {
	case c.Test == Matches:
		return ValidateRegex(c.Value)
	case c.Subject == ClientIP:
		return validateRanges(c.Ranges)
	case c.Subject == Host && c.Test == EndsWith:
		return ValidateHost(strings.TrimPrefix(c.Value, "."))
	case c.Subject == Host:
		return ValidateHost(c.Value)
	case c.Subject == Path:
		return validatePath(c.Value)
	case c.Subject == Method || c.Subject == ALPN:
		return validateWord(c.Value)
	}
	return ValidateText("the value", c.Value)
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

// ValidateHost checks a name or an IP, with no port.
func ValidateHost(host string) error {
	if ip, err := netip.ParseAddr(host); err == nil && ip.Zone() == "" || len(host) <= 253 && hostName.MatchString(host) {
		return nil
	}
	return fmt.Errorf("%.80q is not a host: want an ASCII name such as api.example.com, with no scheme, port or path", host)
}

func validateAuthority(authority string) error {
	return Ensure(authority != "" && len(authority) <= 300 && httpguts.ValidHostHeader(authority), "%.80q is not a host", authority)
}

func validatePath(path string) error {
	if !strings.HasPrefix(path, "/") {
		return fmt.Errorf("path %.80q does not start with /", path)
	}
	return ValidateText("the path", EscapePath(path))
}

// ValidateTarget checks a path that is sent as it is written, and may have a query.
func ValidateTarget(target string) error {
	if strings.ContainsFunc(target, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("path %.80q has a space or another character that must be percent-encoded", target)
	}
	return validatePath(target)
}

// ValidateText checks a text that may stand in a header. What names it in the error, which does not quote it.
func ValidateText(what, text string) error {
	if len(text) > MaxTextLength {
		return fmt.Errorf("%s is longer than %d bytes", what, MaxTextLength)
	}
	if !utf8.ValidString(text) || !httpguts.ValidHeaderFieldValue(text) {
		return fmt.Errorf("%s has a control character, or is not UTF-8", what)
	}
	return nil
}

func validateWord(word string) error {
	isWord := len(word) <= maxListLength && httpguts.ValidHeaderFieldName(strings.ReplaceAll(word, "/", ""))
	return Ensure(isWord, "%.80q is not a single word", word)
}

// ValidateHeaderName checks the name of a header that a route reads.
func ValidateHeaderName(name string) error {
	return Ensure(len(name) <= maxListLength && httpguts.ValidHeaderFieldName(name), "%.80q is not the name of a header", name)
}

// ValidateOwnHeader checks the name of a header that a route sets. It refuses those that frame a message, and those that
// steer Envoy.
func ValidateOwnHeader(name string) error {
	lower := strings.ToLower(name)
	frames := slices.Contains([]string{"host", "content-length", "transfer-encoding"}, lower)
	steers := strings.HasPrefix(lower, "x-envoy-") || strings.HasPrefix(lower, "x-muster-")
	return cmp.Or(Ensure(!frames && !steers, "header %q cannot be set like that", name), ValidateHeaderName(name))
}

// optional validates a text unless it is empty.
func optional(text string, validate func(string) error) error {
	if text == "" {
		return nil
	}
	return validate(text)
}

// each validates the length of a list, and then its items.
func each[T any](items []T, validate func(T) error) error {
	if len(items) > maxListLength {
		return fmt.Errorf("a list has more than %d items", maxListLength)
	}
	for _, item := range items {
		if err := validate(item); err != nil {
			return err
		}
	}
	return nil
}

// ValidateDurations checks that each duration is 0, or within what Envoy takes.
func ValidateDurations(durations ...time.Duration) error {
	return each(durations, func(d time.Duration) error {
		fits := d == 0 || d >= time.Millisecond && d <= longestDuration
		return Ensure(fits, "%s is not a duration from 1ms to %.0fh", d, longestDuration.Hours())
	})
}

// Ensure returns an error unless something holds. Together with [cmp.Or], it gives the first of several checks that fails.
func Ensure(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// ValidateDestinations checks where a route leads.
func ValidateDestinations(to []Destination) error {
	hasWeight := slices.ContainsFunc(to, func(d Destination) bool { return d.Weight > 0 })
	return cmp.Or(
		Ensure(len(to) <= maxDestinations, "it has more than %d destinations", maxDestinations),
		Ensure(len(to) <= 1 || hasWeight, "every destination has the weight 0"),
		each(to, func(d Destination) error {
			return cmp.Or(Ensure(d.Weight <= 1<<20, "a weight is above %d", 1<<20), d.Upstream.Validate())
		}))
}

// Validate checks how a pool is to be spoken to.
func (u Upstream) Validate() error {
	return cmp.Or(
		optional(u.TLS.ServerName, ValidateHost),
		ValidateText("the peer's URI", u.TLS.PeerURI),
		Ensure(u.ProxyProtocol <= 2, "the PROXY protocol has no version %d", u.ProxyProtocol),
		Ensure(u.Ejection.Percent <= 100, "%d is not a percentage", u.Ejection.Percent),
		ValidateDurations(u.ConnectTimeout, u.IdleTimeout, u.Ejection.For),
		u.Check.validate(),
	)
}

var checkMethods = []string{"", "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "TRACE", "PATCH"}

func (c Check) validate() error {
	if c.Type == "" {
		return nil
	}
	var err error
	for name, value := range c.HeaderLines {
		err = cmp.Or(err, ValidateOwnHeader(name), ValidateText("header "+name, value))
	}
	if c.Type == HTTPCheck {
		err = cmp.Or(err, ValidateTarget(c.Path))
	}
	return cmp.Or(err,
		// Every proxy makes its own checks, so a short interval is multiplied by their number.
		Ensure(c.Interval >= 100*time.Millisecond && c.Timeout > 0, "a check needs a timeout, and an interval of at least 100ms"),
		Ensure(c.UnhealthyInterval == 0 || c.UnhealthyInterval >= 100*time.Millisecond, "the interval for a failing instance must be at least 100ms"),
		ValidateDurations(c.Interval, c.UnhealthyInterval, c.Timeout),
		Ensure(max(len(c.Send), len(c.Expect)) <= MaxTextLength, "a check may send and expect %d bytes at most", MaxTextLength),
		optional(c.Host, validateAuthority),
		Ensure(slices.Contains(checkMethods, c.Method), "Envoy cannot check with the method %q", c.Method),
		Ensure(c.Status == 0 || c.Status >= 100 && c.Status < 600, "%d is not a status", c.Status),
	)
}

// HeaderLines yields the names and values of a check's headers.
func (c Check) HeaderLines(yield func(name, value string) bool) {
	for line := range strings.Lines(c.Headers) {
		name, value, _ := strings.Cut(line, ":")
		if !yield(strings.TrimSpace(name), strings.TrimSpace(value)) {
			return
		}
	}
}
