//nolint:revive // Step has the one comment for all of these methods.
package routing

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// ValidateSteps checks each step by itself. Whether they go together is for [CheckTogether] and [Unfold] to say.
func ValidateSteps(steps ...Step) error {
	if len(steps) > MaxSteps {
		return errTooManySteps
	}
	return each(steps, func(step Step) error { return cmp.Or(CheckRegistered(step), step.ValidateStep()) })
}

func (Use) ValidateStep() error    { return nil }
func (Refuse) ValidateStep() error { return nil }
func (Vacant) ValidateStep() error { return nil }

func (s Respond) ValidateStep() error {
	return cmp.Or(
		Ensure(s.Status >= 200 && s.Status < 600, "the status must be from 200 to 599"),
		Ensure(len(s.Body) <= MaxTextLength && utf8.ValidString(s.Body), "the body is longer than %d bytes, or is not UTF-8", MaxTextLength))
}

func (s Mirror) ValidateStep() error {
	return cmp.Or(Ensure(s.Percent <= 100, "%d is not a percentage", s.Percent), optional(s.Host, validateAuthority), s.To.Upstream.Validate())
}

func (s StripPrefix) ValidateStep() error {
	// A prefix goes into a header as it is written.
	prefix := func(prefix string) error { return cmp.Or(validatePath(prefix), ValidateText("a prefix", prefix)) }
	return cmp.Or(each(s.Prefixes, prefix), optional(s.KeepIn, ValidateOwnHeader))
}

func (s StripRegex) ValidateStep() error {
	regex := func(regex string) error { return cmp.Or(ValidateRegex(regex), ValidateRegex(stripping(regex))) }
	return cmp.Or(each(s.Regexes, regex), optional(s.KeepIn, ValidateOwnHeader))
}

func (s KeepPrefix) ValidateStep() error { return ValidateOwnHeader(s.Header) }

func (s AddPrefix) ValidateStep() error      { return validatePath(s.Prefix) }
func (s PrefixLocation) ValidateStep() error { return ValidateTarget(s.Prefix) }
func (s RewriteHost) ValidateStep() error    { return validateAuthority(s.Host) }

func (s ReplacePath) ValidateStep() error {
	return cmp.Or(validatePath(s.Path), optional(s.KeepIn, ValidateOwnHeader))
}

func (s ReplaceRegex) ValidateStep() error {
	_, err := newRewrite(s.Regex, s.Replacement)
	return cmp.Or(err, optional(s.KeepIn, ValidateOwnHeader))
}

func (s RedirectStatus) validate() error {
	return Ensure(s.Get/100 == 3 && s.Other/100 == 3, "the status of a redirect must be from 300 to 399")
}

func (s RedirectScheme) ValidateStep() error {
	known := []uint16{301, 302, 303, 307, 308}
	return cmp.Or(
		Ensure(s.Scheme == "http" || s.Scheme == "https", "%.80q is neither http nor https", s.Scheme),
		optional(s.Host, validateAuthority),
		each(s.Unless, func(c Condition) error { return cmp.Or(c.validateKey(), c.validateValue()) }),
		Ensure(slices.Contains(known, s.Status.Get) && slices.Contains(known, s.Status.Other), "the status must be one of %v", known))
}

func (s RedirectRegex) ValidateStep() error {
	_, err := newRewrite(s.Regex, s.Replacement)
	return cmp.Or(err, s.Status.validate())
}

func (s Redirect) ValidateStep() error {
	return cmp.Or(Ensure(len(s.Location) > 0, "the redirect leads nowhere"), s.Location.validate("the location"), s.Status.validate())
}

func (t Template) validate(what string) error {
	return cmp.Or(Ensure(len(t) <= MaxConditions, "%s has more than %d parts", what, MaxConditions), ValidateText(what, t.Fill(nil)))
}

// plainValue matches a header's value that can stand in a CEL string as it is.
var plainValue = regexp.MustCompile(`^[A-Za-z0-9 =;-]+$`)

func (s SetHeader) ValidateStep() error {
	return cmp.Or(ValidateOwnHeader(s.Name), s.Value.validate(fmt.Sprintf("the value of header %q", s.Name)),
		Ensure(!s.OverTLS || plainValue.MatchString(s.Value.fixedText()), "header %q cannot depend on TLS with such a value", s.Name))
}

func (s AllowIPs) ValidateStep() error {
	return cmp.Or(validateRanges(s.Ranges), Ensure(s.Depth >= EveryDepth, "%d is not a depth", s.Depth), s.Strategy().validate(),
		Ensure(s.Status == 0 || 200 <= s.Status && s.Status <= 599, "the status must be from 200 to 599"))
}

func (s CORS) ValidateStep() error {
	origin := func(origin string) error {
		return cmp.Or(Ensure(origin != "", "an origin is empty"), ValidateText("an origin", origin))
	}
	return cmp.Or(
		Ensure(len(s.Origins)+len(s.OriginRegexes) > 0, "CORS needs at least one origin"),
		each(s.Origins, origin), each(s.OriginRegexes, ValidateRegex),
		each(s.Methods, validateWord), each(s.Headers, ValidateHeaderName), each(s.ExposeHeaders, ValidateHeaderName),
		ValidateDurations(s.MaxAge))
}

func (s RateLimit) ValidateStep() error {
	const most = 1_000_000
	return cmp.Or(
		Ensure(min(s.Requests, s.Burst) > 0 && max(s.Requests, s.Burst) <= most, "a rate and its burst must be from 1 to %d requests", most),
		Ensure(s.Per >= 50*time.Millisecond && s.Per <= 24*time.Hour, "the period of a rate must be from 50ms to 24h"),
		optional(s.PerHeader, ValidateHeaderName), cmp.Or(s.Client, &IPStrategy{}).validate())
}

func (s LimitBody) ValidateStep() error { return Ensure(s.Max > 0, "the limit must be above 0") }

func (s LimitConcurrency) ValidateStep() error { return Ensure(s.Max > 0, "the limit must be above 0") }

func (s AddHeader) ValidateStep() error { return SetHeader(s).ValidateStep() }

func (s HashOn) ValidateStep() error {
	return cmp.Or(
		Ensure(s.ClientIP != (s.Header+s.Query+s.Cookie != ""), "a hash needs either a field or the client's IP"),
		optional(s.Header, ValidateHeaderName), ValidateText("the parameter", s.Query), optional(s.Cookie, validateWord),
		optional(s.Path, ValidateTarget), ValidateDurations(s.MaxAge))
}

var retryCases = []string{
	"5xx", "gateway-error", "reset", "connect-failure", "envoy-ratelimited", "retriable-4xx", "refused-stream",
	"cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable",
}

func (s Retry) ValidateStep() error {
	return cmp.Or(
		Ensure(s.Attempts >= 1 && s.Attempts <= 100, "the attempts must be from 1 to 100"),
		ValidateDurations(s.Pause), each(s.Methods, validateWord),
		each(s.On, func(on string) error {
			return Ensure(slices.Contains(retryCases, on), "%.80q is not a case for a retry", on)
		}),
		each(s.Statuses, func(status uint32) error {
			return Ensure(status >= 400 && status < 600, "%d is not an error's status", status)
		}))
}

func (s Timeout) ValidateStep() error { return ValidateDurations(s.Request, s.Idle, s.Headers) }

func (s Sticky) ValidateStep() error {
	return cmp.Or(
		Ensure(ValidateHeaderName(s.Cookie) == nil, "%.80q is not the name of a cookie", s.Cookie),
		optional(s.Path, ValidateTarget),
		Ensure(!strings.Contains(s.Path, ";"), "a cookie's path cannot hold a semicolon"),
		optional(strings.TrimPrefix(s.Domain, "."), ValidateHost),
		Ensure(slices.Contains([]string{"", "Lax", "Strict", "None"}, s.SameSite), "%.80q is none of Lax, Strict and None", s.SameSite),
		ValidateDurations(s.MaxAge))
}
