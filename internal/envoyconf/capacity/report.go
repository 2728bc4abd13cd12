package capacity

import (
	_ "embed" // The scripts.
	"fmt"
	"strconv"
	"strings"
)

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
