package routing

import (
	"cmp"
	"fmt"
	"mime"
	"slices"
	"strconv"
	"strings"
)

// StatusRange is a range of HTTP statuses, which includes both ends.
type StatusRange struct{ First, Last uint16 }

// UnmarshalText reads STATUS or FIRST-LAST.
func (r *StatusRange) UnmarshalText(text []byte) error {
	from, to, isRange := strings.Cut(string(text), "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	*r = StatusRange{uint16(first), uint16(last)}
	if cmp.Or(firstErr, lastErr, r.validate()) != nil {
		return fmt.Errorf("%.40q is neither a status nor a range such as 500-599", text)
	}
	return nil
}

func (r StatusRange) validate() error {
	return Ensure(100 <= r.First && r.First <= r.Last && r.Last <= 999, "%s is not a range of statuses", r)
}

func (r StatusRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// ErrorPage replaces the headers and the body of some answers by a page that another service gives.
type ErrorPage struct {
	Statuses []StatusRange
	// Rewrites give some of those answers another status. The first that fits counts.
	Rewrites []StatusRewrite
	To       Destination
	// Target is the path and query of the page, with the placeholders {status}, {originalStatus} and {url}.
	Target string
	// RequestHeaders, if there are any, are the only ones of the client's that are sent along.
	RequestHeaders []string
	// Always replaces the answer, by a short text, even if the page's service cannot be reached.
	Always bool
	// InListedOrder leaves alone the answers of the access rules that are listed before this step, as far as Envoy takes those first.
	InListedOrder bool
}

// StatusRewrite gives some statuses another.
type StatusRewrite struct {
	From StatusRange
	To   uint16
}

var withoutPlaceholders = strings.NewReplacer("{status}", "", "{originalStatus}", "", "{url}", "")

// ValidateStep implements [Step].
func (s ErrorPage) ValidateStep() error {
	rewrite := func(r StatusRewrite) error {
		return cmp.Or(r.From.validate(), Ensure(200 <= r.To && r.To <= 599, "%d is not a status from 200 to 599", r.To))
	}
	return cmp.Or(
		Ensure(len(s.Statuses) > 0, "it names no status"),
		Ensure(len(s.Statuses)+len(s.Rewrites) <= MaxConditions, "it has more than %d ranges of statuses", MaxConditions),
		each(s.Statuses, StatusRange.validate), each(s.Rewrites, rewrite), s.To.Upstream.Validate(),
		ValidateTarget(withoutPlaceholders.Replace(s.Target)), each(s.RequestHeaders, ValidateHeaderName))
}

// LimitResponse answers 500 in place of a response whose body has more than Max bytes. A body of unknown length is read
// whole before it is sent on, and may have no more than [MaxBufferedBody] bytes.
type LimitResponse struct{ Max int64 }

// ValidateStep implements [Step].
func (s LimitResponse) ValidateStep() error { return LimitBody(s).ValidateStep() }

// Encoding is a content coding of HTTP.
type Encoding string

// The codings that gateways can apply.
const (
	Gzip   Encoding = "gzip"
	Brotli Encoding = "br"
	Zstd   Encoding = "zstd"
)

// Encodings lists the codings that gateways can apply.
func Encodings() []Encoding { return []Encoding{Gzip, Brotli, Zstd} }

// MinCompressed is the size in bytes below which a response is not compressed, unless its route says otherwise.
const MinCompressed = 1024

// Compress has text responses compressed for the clients that accept it.
type Compress struct {
	// Encodings defaults to gzip. Default is for a client that does not say what it accepts.
	Encodings []Encoding
	Default   Encoding
	// AnyType compresses all types of response that state their length, and keeps their ETags. The rest counts only with it.
	AnyType bool
	// Only and Except choose the media types, and MinBytes replaces [MinCompressed].
	Only, Except []string
	MinBytes     int64
}

// ValidateStep implements [Step].
func (s Compress) ValidateStep() error {
	encoding := func(e Encoding) error {
		return Ensure(slices.Contains(Encodings(), e), "%.40q is none of gzip, br and zstd", e)
	}
	mediaType := func(text string) error {
		parsed, _, _ := mime.ParseMediaType(text)
		return Ensure(parsed != "" && parsed == text, "%.80q is not a media type", text)
	}
	return cmp.Or(each(s.Encodings, encoding), each(slices.Concat(s.Only, s.Except), mediaType),
		Ensure(s.Default == "" || slices.Contains(s.Encodings, s.Default), "the default encoding is not among the encodings"))
}
