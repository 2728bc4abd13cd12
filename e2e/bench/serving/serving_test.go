package main

import (
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Getenv(serverVariable) != "" {
		main()
		return
	}
	m.Run()
}

// A run fails by itself unless every proxy ends up with the right content. No figure is judged here.
func TestEveryServerServesATinyWorkload(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it needs Linux")
	}
	for _, variant := range []string{"sotw", "delta"} {
		t.Run(variant, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			flags := "-services 4 -instances 2 -upstreams 2 -sidecars 4 -many-sidecars 0 -gateways 1 -changes 2 -repeats 1 -variants " + variant
			if err := runBench(t.Context(), strings.Fields(flags), &out); err != nil {
				t.Fatal(err)
			}
			if _, ratios, found := strings.Cut(out.String(), "### Ratios"); !found || strings.Contains(ratios, "| – |") {
				t.Errorf("a ratio is not measured:\n%s", out.String())
			}
		})
	}
}

// A run fails by itself unless the server has counted every request that was reported.
func TestReportsOfATinyWorkloadAreCounted(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it needs Linux")
	}
	t.Parallel()
	var out strings.Builder
	flags := "-services 4 -instances 2 -upstreams 2 -sidecars 8 -many-sidecars 0 -gateways 1 -repeats 1 -reports 2s -report-steps 1"
	if err := runBench(t.Context(), strings.Fields(flags), &out); err != nil || !strings.Contains(out.String(), "| basic |") {
		t.Fatalf("%v in\n%s", err, out.String())
	}
}

func TestTheFinalCheckRefusesWrongContent(t *testing.T) {
	right, stale, other := &resource{Name: "a"}, &resource{Name: "a"}, &resource{Name: "b"}
	for name, held := range map[string]map[string]holding{
		"missing": nil,
		"stale":   {"a": {resource: stale}},
		"extra":   {"a": {resource: right}, "b": {resource: other}},
	} {
		p := &proxy{subs: [kinds]subscription{clusters: {held: held}}}
		if p.verify([]*resource{right}) == nil {
			t.Errorf("a %s resource passes", name)
		}
	}
}
