package e2e

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// shape is an input that can have any size. Each text between « and » in it is repeated.
type shape struct {
	fleet, config, catalog string
	// quadraticIn has the files that may compare each item with each. No operator has thousands of fleets
	// or of listeners, and one service's backends are bounded by its budget.
	quadraticIn []string
}

func expandShape(text string, size int) string {
	before, rest, found := strings.Cut(text, "«")
	if !found {
		return text
	}
	part, after, _ := strings.Cut(rest, "»")
	return before + numbered(size, part) + expandShape(after, size)
}

const (
	oneService   = "services: [{name: api, instances: [{address: 10.0.0.1, port: 80}]}]"
	manyServices = "services:\n«- {name: s#, instances: [{address: 10.0.0.1, port: 80}]}\n»"
)

func taggedServices(tags string) string {
	return "services:\n«- {name: s#, tags: [" + tags + "], instances: [{address: 10.0.0.1, port: 80}]}\n»"
}

func taggedInstances(tags string) string {
	return "services:\n- name: api\n  instances:\n«  - {id: i#, address: 10.0.0.1, port: 1#, tags: [" + tags + "]}\n»"
}

var shapes = map[string]shape{
	"routes by host":    {fleet: "routes: [«{name: r#, host: h#.test, service: s#},»]", catalog: manyServices},
	"routes by path":    {fleet: "routes: [«{name: r#, host: h.test, path: /p#, service: api},»]"},
	"routes of no host": {fleet: "routes: [«{name: r#, path: /p#, service: api},»]"},
	"wildcard routes":   {fleet: "routes: [«{name: r#, host: '*.h#.test', service: api},»]"},
	"routes by SNI":     {fleet: "routes: [«{name: r#, sni: h#.test, tcp_port: 9000, service: api},»]"},
	"TCP ports":         {fleet: "routes: [«{name: r#, tcp_port: 1#, service: api},»]"},
	"routes to nothing": {fleet: "routes: [«{name: r#, host: h#.test, service: gone#},»]", catalog: manyServices},
	"guarded routes":    {fleet: "routes: [«{name: r#, host: h#.test, service: api, ip_allow: 10.0.0.0/8},»]"},
	"rate limits":       {fleet: "routes: [«{name: r#, host: h#.test, service: api, rate_limit: {requests: 1#}},»]"},
	"middlewares": {fleet: "middlewares: [«{name: m#, compress: true}, {name: outer#, middlewares: m#},»], " +
		"routes: [«{name: r#, host: h#.test, service: api, middlewares: outer#},»]"},
	"patches": {fleet: "routes: [«{name: r#, host: h#.test, service: s#},»], " +
		"patches: [«{route: r#, merge: {route: {timeout: 1s}}}, {cluster: s#, merge: {connect_timeout: 1s}},»]", catalog: manyServices},
	"fleets": {config: "«- {name: f#, listeners: [{name: web, address: ':8080'}]}\n»", quadraticIn: []string{"options/gateway.go", "cache/fleets.go"}},
	"listeners": {config: "- {name: other, listeners: [«{name: l#, address: ':1#'},»], routes: [«{name: r#, path: /, listener: l#, service: api},»]}",
		quadraticIn: []string{"options/gateway.go", "merged/sidecar.go", "gateway/placement.go", "gateway/trace.go", "translate/collections.go"}},

	"services with routes":   {catalog: taggedServices("muster.host=h#.test")},
	"services on one host":   {catalog: taggedServices("muster.host=h.test, muster.path=/p#")},
	"services in conflict":   {catalog: taggedServices("muster.host=h.test")},
	"services with mistakes": {catalog: taggedServices("muster.hots=h#.test, muster.upstream.gone#=9000")},
	"services with callers":  {catalog: taggedServices("muster.upstream.s0=9000, muster.upstream.s#=9001")},
	"Traefik's services":     {catalog: taggedServices("traefik.enable=true, 'traefik.http.routers.r#.rule=Host(`h#.test`)'")},
	"Fabio's services":       {catalog: taggedServices("urlprefix-h#.test/")},
	"instances":              {catalog: taggedInstances("muster.host=h.test")},
	"instances that differ":  {catalog: taggedInstances("muster.host=h.test, version=#")},
	"instances with routes":  {catalog: taggedInstances("muster.route.r#.host=h#.test")},
	"Fabio's instances":      {catalog: taggedInstances("urlprefix-h#.test/"), quadraticIn: []string{"endpoints/members.go"}},
	"listings":               {catalog: "services:\n«- {name: api, instances: [{address: 10.0.0.1, port: 1#}]}\n»"},
	"nodes": {catalog: "nodes: [«{name: n#, address: 10.0.0.1},»]\n" +
		"services: [{name: api, tags: muster.host=h.test, instances: [«{node: n#, port: 1#},»]}]"},
	"merged keys": {catalog: "nodes: [«{name: n#, meta: &m# {k#: v}},» {name: all, meta: {<<: [«*m#,»]}}]"},
}

// flags writes the files of a shape at one size.
func (s shape) flags(t *testing.T, size int) []string {
	t.Helper()
	if s.catalog == "" {
		s.catalog = oneService
	}
	config := "gateways:\n- {name: edge, default: true, dialects: [traefik, fabio], tcp_ports: 1-65535, listeners: [{name: web, address: ':8080'}], " + s.fleet + "}\n" + s.config
	return []string{
		"--config", rig.WriteFile(t, "muster.yaml", expandShape(config, size)),
		"--file", rig.WriteFile(t, "catalog.yaml", expandShape(s.catalog, size)),
	}
}

// TestWorkGrowsWithTheInput counts how often each statement of Muster runs, by Go's coverage counters.
// With four times the input, a statement of quadratic work runs 16 times as often, and one of a sort 5.
func TestWorkGrowsWithTheInput(t *testing.T) {
	heavy(t)
	const small, large = 200, 800
	counting := filepath.Join(t.TempDir(), "muster")
	goTool(t, "build", "-cover", "-covermode=atomic", "-o", counting, rig.Source("cmd/muster"))
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		t.Run(name, func(t *testing.T) {
			var few, many map[string]int
			t.Run("small", func(t *testing.T) { few = countStatements(t, counting, shapes[name].flags(t, small)) })
			t.Run("large", func(t *testing.T) { many = countStatements(t, counting, shapes[name].flags(t, large)) })
			for _, place := range slices.Sorted(maps.Keys(many)) {
				excused := slices.ContainsFunc(shapes[name].quadraticIn, func(file string) bool { return strings.Contains(place, file) })
				if !excused && many[place] > 10*few[place] && many[place] > 200*large {
					t.Errorf("%s runs %d times for %d, and %d times for %d", place, few[place], small, many[place], large)
				}
			}
		})
	}
}

// countStatements runs the commands that read a whole input, and returns the runs of each block of code.
func countStatements(t *testing.T, program string, flags []string) map[string]int {
	t.Helper()
	folder := t.TempDir()
	for _, args := range [][]string{{"check"}, {"endpoints"}, {"render", "--gateway", "edge"}, {"explain", "--gateway", "edge", "http://h.test:8080/p0"}} {
		command := rig.Command{Path: program, Args: slices.Concat(args, flags)}.With("GOCOVERDIR=" + folder)
		output, code := command.RunWithin(t, rig.Cap{MiB: 1024, CPU: time.Minute})
		// The other two exit 1 for what they find.
		if code != 0 && (code != 1 || args[0] == "endpoints" || args[0] == "render") {
			t.Fatalf("%s: exit code %d\n%.1000s", args[0], code, output)
		}
	}
	profile := filepath.Join(t.TempDir(), "profile")
	goTool(t, "tool", "covdata", "textfmt", "-i", folder, "-o", profile)
	counts := map[string]int{}
	for line := range strings.Lines(rig.ReadFile(t, profile)) {
		var place string
		var statements, runs int
		if _, err := fmt.Sscan(line, &place, &statements, &runs); err == nil {
			counts[place] = runs
		}
	}
	if len(counts) == 0 {
		t.Fatal("nothing was counted")
	}
	return counts
}

func goTool(t *testing.T, args ...string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput(); err != nil {
		t.Fatalf("go %s: %v\n%s", args[0], err, output)
	}
}
