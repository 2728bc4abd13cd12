package fleet

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/text/choice"
)

// UnmarshalText reads a dialect's name in any case.
func (d *Dialect) UnmarshalText(text []byte) error {
	return choice.Parse(d, text, "a dialect", Traefik, Fabio, MarathonLB, HAProxyConsul)
}

// UnmarshalText reads a protocol's name in any case.
func (p *Protocol) UnmarshalText(text []byte) error {
	return choice.Parse(p, text, "a listener's protocol", HTTP, HTTPS, TCP)
}

// UnmarshalText reads a choice in any case.
func (a *Admission) UnmarshalText(text []byte) error {
	return choice.Parse(a, text, "a choice of routes", AllRoutes, NamedRoutes, NoRoutes)
}

// UnmarshalText reads a format in any case.
func (f *LogFormat) UnmarshalText(text []byte) error {
	return choice.Parse(f, text, "a log format", TextLog, JSONLog)
}

// UnmarshalText reads PORT or FIRST-LAST.
func (r *PortRange) UnmarshalText(text []byte) error {
	from, to, isRange := strings.Cut(string(text), "-")
	if !isRange {
		to = from
	}
	first, badFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, badLast := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if badFirst != nil || badLast != nil || first == 0 || first > last {
		return fmt.Errorf("%q is neither a port nor a range such as 5000-5999", text)
	}
	*r = PortRange{uint16(first), uint16(last)}
	return nil
}
