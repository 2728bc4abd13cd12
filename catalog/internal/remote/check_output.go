package remote

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
)

const (
	// maxOutput is how many characters of a check's output are kept, and maxOutputRead how many bytes are looked at.
	maxOutput     = 200
	maxOutputRead = 512
)

// secretName matches the end of a name such as api_key.
const secretName = `(?:token|key|secret|pass|pwd|auth(?:orization)?\b|credential|cookie|session|signature)\w*` //nolint:gosec // It is a pattern.

var (
	// urlUser matches what stands before the host of a URL, and bareUser the same where there is no scheme.
	urlUser  = regexp.MustCompile(`://[^\s"']*@`)
	bareUser = regexp.MustCompile(`[\w.-]+:[^\s"']*@`)
	urlQuery = regexp.MustCompile(`\?[^\s"']*[^\s"':]`)
	// quotedSecret matches such a name with its separator and an opening quote, and then the value, which may have spaces.
	quotedSecret = regexp.MustCompile(`(?i)(` + secretName + `(?:\\?["']?\s*(?:=>|[=:])\s*|\s+)\\?)(?:(")(?:\\.|[^"])*|(')[^']*)`)
	// namedSecret matches such a name with its separator, or as a command's flag, and then a value in no quotes.
	namedSecret = regexp.MustCompile(
		`(?i)(` + secretName + `\\?["']?\s*[=:>]\s*|--[\w-]*` + secretName + `\s+|bearer\s+)(?:(?:bearer|basic)\s+)?[^\s"'\\>][^\s"',;<]*`)
	word           = regexp.MustCompile(`[\w+-]+`)
	letterAndDigit = regexp.MustCompile(`[A-Za-z][0-9]|[0-9][A-Za-z]`)
	longPart       = regexp.MustCompile(`[A-Za-z0-9]{7,}`)
)

// CheckOutput returns the start of what a health check printed, on one line. It leaves out the queries and users of URLs, the
// values that are named like credentials, and the words that may be random.
func CheckOutput(output string) catalog.CheckOutput {
	text := strings.ToValidUTF8(strings.Join(strings.Fields(CutOutput(output)), " "), "")
	text = bareUser.ReplaceAllString(urlUser.ReplaceAllString(text, "://"), "")
	text = quotedSecret.ReplaceAllString(urlQuery.ReplaceAllString(text, ""), "$1$2$3…")
	text = word.ReplaceAllStringFunc(namedSecret.ReplaceAllString(text, "$1…"), maskIfRandom)
	if start := fmt.Sprintf("%.*s", maxOutput, text); start != text {
		text = start + "…"
	}
	return catalog.CheckOutput(text)
}

// maskIfRandom hides a word in which a long run mixes letters and digits, as those of keys and tokens do.
func maskIfRandom(word string) string {
	if slices.ContainsFunc(longPart.FindAllString(word, -1), letterAndDigit.MatchString) {
		return "…"
	}
	return word
}

// CutOutput returns a copy of as much of a check's output as [CheckOutput] reads. It keeps only whole words, since half a URL may
// have lost the @ that marks its password.
func CutOutput(output string) string {
	if len(output) > maxOutputRead {
		output = output[:strings.LastIndexAny(output[:maxOutputRead], " \t\n,")+1]
	}
	return strings.Clone(output)
}
