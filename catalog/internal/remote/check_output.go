package remote

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	// maxOutput is how many characters of a check's output are kept, and maxOutputRead how many bytes are looked at.
	maxOutput     = 200
	maxOutputRead = 512
)

var (
	urlUser  = regexp.MustCompile(`://[^/\s]*@`)
	urlQuery = regexp.MustCompile(`\?[^\s"']*[^\s"':]`)
	// namedSecret matches a name such as api_key with its separator, and then the value.
	namedSecret = regexp.MustCompile(
		`(?i)((?:token|key|secret|passw(?:or)?d|pwd|authorization|cookie|signature)\w*\\?["']?\s*[=:]\s*\\?["']?|bearer\s+)(?:(?:bearer|basic)\s+)?[^\s"',;]+`)
)

// CheckOutput returns the start of what a health check printed, on one line. It leaves out the queries and users of URLs, and
// the values that are named like credentials.
func CheckOutput(output string) string {
	text := strings.ToValidUTF8(strings.Join(strings.Fields(CutOutput(output)), " "), "")
	text = urlUser.ReplaceAllString(text, "://")
	text = namedSecret.ReplaceAllString(urlQuery.ReplaceAllString(text, ""), "$1…")
	if start := fmt.Sprintf("%.*s", maxOutput, text); start != text {
		return start + "…"
	}
	return text
}

// CutOutput returns a copy of as much of a check's output as [CheckOutput] reads. It keeps only whole words, since half a URL may
// have lost the @ that marks its password.
func CutOutput(output string) string {
	if len(output) > maxOutputRead {
		output = output[:strings.LastIndexAny(output[:maxOutputRead], " \t\n,")+1]
	}
	return strings.Clone(output)
}
