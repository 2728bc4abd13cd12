package page

import (
	"fmt"
	"html/template"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
)

// functions are those that the templates can call.
var functions = template.FuncMap{
	"link":           link,
	"number":         number,
	"plural":         plural,
	"ago":            func(t time.Time) string { return roughDuration(time.Since(t)) + " ago" },
	"stamp":          func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"percent":        func(part, whole int) string { return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(whole, 1))) },
	"join":           strings.Join,
	"proxyTone":      proxyTone,
	"severityTone":   severityTone,
	"requestLink":    requestLink,
	"leftOut":        func(count int) int { return max(0, count-pageSize) },
	"firstNames":     capped[string],
	"firstProblems":  capped[catalog.Problem],
	"firstInstances": capped[explain.Instance],
	"firstRoutes":    capped[explain.Route],
	"firstCallers":   capped[explain.Caller],
}

// capped returns at most one page of a list. It is for the lists of an explanation, which has no further pages.
func capped[T any](all []T) []T { return all[:min(pageSize, len(all))] }

// link returns the relative URL of a view. The parameters are names and values in turn, and those with no value are left
// out.
func link(view string, parameters ...string) string {
	parts := []string{"?view=" + view}
	for pair := range slices.Chunk(parameters, 2) {
		if pair[1] != "" {
			parts = append(parts, pair[0]+"="+url.QueryEscape(pair[1]))
		}
	}
	return strings.Join(parts, "&")
}

// number writes a count with commas between its thousands.
func number(n int) string { return humanize.Comma(int64(n)) }

func plural(count int, noun string) string {
	return number(count) + " " + english.PluralWord(count, noun, "")
}

// roughDuration writes a duration in its largest useful unit.
func roughDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", max(d, 0)/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/day)
}
