package report

import (
	"strings"

	"github.com/muster/muster/internal/model/traffic"
)

const (
	maxMethod = 16
	maxText   = 200
	// minSecret is the length from which a part of a path that has a digit, or mixes cases, may be a token.
	minSecret = 16
	omitted   = "..."
)

// Redacted returns a sample as it may be kept and shown. Its texts are short and printable ASCII, and share no memory with
// those that were given. The path loses its query, its parameters and whatever looks like a token, and the host its user.
func Redacted(s traffic.Sample) traffic.Sample {
	s.Method, s.Host = printable(s.Method, maxMethod), printable(s.Host[strings.LastIndexByte(s.Host, '@')+1:], maxText)
	s.Path = printable(redactedPath(s.Path), maxText)
	s.Instance, s.Peer, s.Detail = printable(s.Instance, maxText), printable(s.Peer, maxText), printable(s.Detail, maxText)
	return s
}

func redactedPath(path string) string {
	if end := strings.IndexAny(path, "?#;"); end >= 0 {
		path = path[:end]
	}
	// More than twice the limit is cut off in any case, and a part that crosses that line is longer than any name.
	parts := strings.Split(path[:min(len(path), 2*maxText)], "/")
	for i, part := range parts {
		if mayBeSecret(part) {
			parts[i] = omitted
		}
	}
	return strings.Join(parts, "/")
}

func mayBeSecret(part string) bool {
	// These mark a user, a setting, or a query that was escaped.
	if strings.ContainsAny(part, "@=") || strings.Contains(part, "%3") || strings.Contains(part, "%40") {
		return true
	}
	capitals := 0
	for _, c := range []byte(part) {
		if c >= 'A' && c <= 'Z' {
			capitals++
		}
	}
	// A name in camel case, such as a gRPC method's, has fewer capitals than a random text. A gRPC service's has a version.
	hasDigits := strings.ContainsAny(strings.ReplaceAll(part, ".v1.", ""), "0123456789")
	return len(part) >= minSecret && (hasDigits || capitals > len(part)/4)
}

// printable returns a copy of a text within a length, with an asterisk for each byte that is not printable ASCII.
func printable(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit-len(omitted)] + omitted
	}
	clean := []byte(text)
	for i, c := range clean {
		if c < ' ' || c > '~' {
			clean[i] = '*'
		}
	}
	return string(clean)
}
