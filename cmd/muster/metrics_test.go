package main

import (
	"regexp"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

var (
	metricSelector = regexp.MustCompile(`\b(muster_\w+)(?:\{(\w+)(?:!?="(\w+)")?)?`)
	metricFamily   = regexp.MustCompile(`(?m)^# TYPE (muster_\w+) (\w+)$`)
)

// served FILE holds each metric that a file names, and the label after it, against the scrape in stdout.
func served(ts *testscript.TestScript, _ bool, args []string) {
	scrape, selectors := ts.ReadFile("stdout"), metricSelector.FindAllStringSubmatch(ts.ReadFile(args[0]), -1)
	if len(selectors) == 0 {
		ts.Fatalf("the file names no metric")
	}
	for _, selector := range selectors {
		name, label, value := selector[1], selector[2], selector[3]
		pattern := `(?m)^(# TYPE )?` + name + `[ {]`
		// A leaf takes a connected sidecar, which the end-to-end tests have.
		if value != "" && value != "leaf" {
			pattern = `(?m)^` + name + `\{` + label + `="` + value + `"`
		} else if label != "" {
			pattern = `(?m)^` + name + `\{` + label + `=`
		}
		if !regexp.MustCompile(pattern).MatchString(scrape) {
			ts.Fatalf("%s is not served", selector[0])
		}
	}
}

// documented FILE wants a row, with the right type, for each metric of the scrape in stdout.
func documented(ts *testscript.TestScript, _ bool, args []string) {
	page := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(ts.ReadFile(args[0]), "")
	for _, family := range metricFamily.FindAllStringSubmatch(ts.ReadFile("stdout"), -1) {
		if !strings.Contains(page, "| `"+family[1]+"` | "+family[2]+" |") {
			ts.Fatalf("there is no row for the %s %s", family[2], family[1])
		}
	}
}
