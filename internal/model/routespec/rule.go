package routespec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// anyValue as a header's or a parameter's value asks only that it is there.
const anyValue = "*"

// and narrows a rule to the requests for which any of a section's conditions holds.
func (c *compiler) and(rule *routing.Rule, section string, conditions ...routing.Condition) {
	if len(conditions) == 0 {
		return
	}
	var either routing.Rule
	for _, condition := range conditions {
		either = append(either, routing.Match{condition})
	}
	product, err := rule.And(either)
	if c.check(section, err, either.Validate()) {
		*rule = product
	}
}

// hosts returns a condition for each distinct host, in order.
func (c *compiler) hosts(section string, hosts []Host) (conditions []routing.Condition) {
	sorted := slices.Sorted(slices.Values(hosts))
	for i, host := range sorted {
		if i > 0 && host == sorted[i-1] {
			c.mistakes = append(c.mistakes, Mistake{sectionKey(section), fmt.Errorf("host %q %w", host, ErrRepeated)})
		} else if domain, isWildcard := strings.CutPrefix(string(host), "*."); isWildcard {
			conditions = append(conditions, routing.HostUnder(domain))
		} else {
			conditions = append(conditions, routing.HostIs(string(host)))
		}
	}
	return conditions
}

func (c *compiler) httpRule(r *Route) routing.Rule {
	rule := routing.Always()
	hosts := c.hosts("host", r.Host)
	if r.HostRegex != "" {
		hosts = append(hosts, routing.HostMatches(string(r.HostRegex)))
	}
	if !slices.Contains(r.Host, "*") {
		c.and(&rule, "host", hosts...)
	}

	var paths []routing.Condition
	if r.PathExact != "" {
		paths = append(paths, routing.PathIs(string(r.PathExact)))
	}
	if r.PathRegex != "" {
		paths = append(paths, routing.PathMatches(string(r.PathRegex)))
	}
	if r.Path != "" || paths == nil {
		paths = append(paths, routing.PathUnder(string(cmp.Or(r.Path, "/"))))
	}
	c.and(&rule, "path", paths...)

	var methods []routing.Condition
	for _, method := range distinct(r.Method) {
		methods = append(methods, routing.MethodIs(method))
	}
	c.and(&rule, "method", methods...)

	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		c.and(&rule, "header", orExists(routing.HeaderIs(name, string(r.Header[name]))))
	}
	for _, name := range slices.Sorted(maps.Keys(r.HeaderRegex)) {
		c.and(&rule, "header_regex", routing.HeaderMatches(name, string(r.HeaderRegex[name])))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Query)) {
		c.and(&rule, "query", orExists(routing.QueryIs(name, string(r.Query[name]))))
	}
	for _, name := range slices.Sorted(maps.Keys(r.QueryRegex)) {
		c.and(&rule, "query_regex", routing.QueryMatches(name, string(r.QueryRegex[name])))
	}
	return c.fromClients(rule, r.ClientIP)
}

// orExists turns a test for equality with [anyValue] into one for presence.
func orExists(c routing.Condition) routing.Condition {
	if c.Value == anyValue {
		c.Test, c.Value = routing.Exists, ""
	}
	return c
}

func (c *compiler) fromClients(rule routing.Rule, ranges []Range) routing.Rule {
	if ranges != nil {
		c.and(&rule, "client_ip", routing.ClientWithin(Prefixes(ranges)...))
	}
	return rule
}

func (c *compiler) tcpRule(r *Route) routing.Rule {
	rule := routing.Always()
	if hosts := c.hosts("sni", r.SNI); !slices.Contains(r.SNI, "*") {
		c.and(&rule, "sni", hosts...)
	}
	return c.fromClients(rule, r.ClientIP)
}
