// Package capacity finds how many file descriptors and how much memory an Envoy has, and divides
// them into the limits of the whole proxy and of one service.
package capacity

import (
	_ "embed" // The scripts.
	"fmt"
	"math/bits"
	"strconv"
	"strings"
)

// Capacity is what one Envoy may use. A field is 0 where it is not known.
type Capacity struct {
	Descriptors uint64
	// Memory is in bytes.
	Memory uint64
}

const (
	// DefaultRequests is [Capacity.Requests] for an Envoy of which nothing is known.
	DefaultRequests = 1 << 15
	// MinRequests keeps a service usable on however small a proxy.
	MinRequests = 16
	maxRequests = 1 << 20
	// defaultConnections is the limit that Envoy's documentation suggests.
	defaultConnections = 50_000
	// heapPerRequest is about twice what an open HTTP/1 request costs, with its two connections.
	heapPerRequest = 96 << 10
	// firstRequests are allowed at that rate, and further ones at half of it. A small proxy thus
	// has room for thousands to one service, and a large one for several services that hang.
	firstRequests = 2048
)

// Requests is how many requests one service may have open, by the scarcer of descriptors and memory.
// It is rounded down to three significant bits, so that proxies of about the same size are sent
// the same clusters.
func (c Capacity) Requests() uint32 {
	requests := uint64(DefaultRequests)
	if c.Descriptors > 0 {
		requests = uint64(c.Connections()) / 3
	}
	if c.Memory > 0 {
		room := c.Heap() / heapPerRequest
		requests = min(requests, room, (room+firstRequests)/2)
	}
	limit := uint32(min(max(requests, MinRequests), maxRequests))
	dropped := bits.Len32(limit) - 3
	return limit >> dropped << dropped
}

// Connections is how many connections Envoy may accept. Each may need a second one upstream, and
// some descriptors are set aside for listeners, health checks, xDS, readiness and the admin interface.
func (c Capacity) Connections() uint32 {
	if c.Descriptors == 0 {
		return defaultConnections
	}
	reserved := min(128+c.Descriptors/16, c.Descriptors/2)
	return uint32(min(max((c.Descriptors-reserved)/2, 1), 1<<30)) //nolint:gosec // It is clamped.
}

// Heap is how large Envoy's heap may grow, or 0 if the memory is not known. The rest is for its
// code, the kernel's socket buffers and muster run.
func (c Capacity) Heap() uint64 {
	return c.Memory - min(32<<20+c.Memory/8, c.Memory/2)
}

// An Envoy reports its capacity on each xDS stream, in a header that it fills from its environment.
const (
	Header = "x-muster-capacity"
	// Variable is also in report.lua.
	Variable = "MUSTER_CAPACITY"
)

var (
	// MeasureScript defines the Lua functions with which an Envoy on Linux reads its own limits.
	// Only Envoy can: its bootstrap may have been written on another machine, or in another container.
	//
	//go:embed measure.lua
	MeasureScript string
	//go:embed report.lua
	reportScript string
)

// ReportScript is the source of a Lua filter that sets [Variable] when it is loaded, unless that is set.
func ReportScript() string { return MeasureScript + reportScript }

// String is the value of [Variable] and of [Header].
func (c Capacity) String() string {
	return fmt.Sprintf("descriptors=%d memory=%d", c.Descriptors, c.Memory)
}

// Parse reads what String wrote. What it cannot read counts as not known, so that a
// later bootstrap may report more.
func Parse(report string) (c Capacity) {
	for field := range strings.FieldsSeq(report) {
		name, text, _ := strings.Cut(field, "=")
		switch name {
		case "descriptors":
			c.Descriptors = number(text)
		case "memory":
			c.Memory = number(text)
		}
	}
	return c
}

// number parses a whole number. It returns 0 for any other text, such as a cgroup's "max".
func number(text string) uint64 {
	value, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return 0
	}
	return value
}
