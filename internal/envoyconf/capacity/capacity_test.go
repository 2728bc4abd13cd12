package capacity

import (
	"math"
	"testing"
	"testing/fstest"
)

const mib = 1 << 20

func TestLimitsFollowTheScarcerResource(t *testing.T) {
	for _, c := range []struct {
		Capacity
		requests, connections uint32
		heapMiB               uint64
	}{
		{Capacity{}, 32_768, 50_000, 0},
		{Capacity{Descriptors: 1024}, 128, 416, 0},
		{Capacity{Descriptors: 2048, Memory: 8192 * mib}, 256, 896, 7136},
		{Capacity{Descriptors: 65_536, Memory: 128 * mib}, 768, 30_656, 80},
		{Capacity{Descriptors: 65_536, Memory: 256 * mib}, 2048, 30_656, 192},
		{Capacity{Descriptors: 65_536, Memory: 1024 * mib}, 5120, 30_656, 864},
		{Capacity{Descriptors: 524_288, Memory: 8192 * mib}, 32_768, 245_696, 7136},
		{Capacity{Memory: 512 * mib}, 3072, 50_000, 416},
		{Capacity{Descriptors: 1, Memory: 2 * mib}, 16, 1, 1},
		{Capacity{Descriptors: math.MaxUint64}, 1 << 20, 1 << 30, 0},
	} {
		if c.Requests() != c.requests || c.Connections() != c.connections || c.Heap() != c.heapMiB*mib {
			t.Errorf("%v: %d requests, %d connections and a heap of %d MiB", c.Capacity, c.Requests(), c.Connections(), c.Heap()/mib)
		}
	}
}

// The server encodes a fleet's clusters once for each limit, whatever its proxies report.
func TestThereAreFewDifferentLimits(t *testing.T) {
	limits := map[uint32]bool{}
	for descriptors := uint64(1); descriptors < 1<<40; descriptors += 1 + descriptors/100 {
		limits[Capacity{Descriptors: descriptors}.Requests()] = true
	}
	if len(limits) != 65 {
		t.Errorf("there are %d", len(limits))
	}
}

func TestWhatCannotBeReadIsNotKnown(t *testing.T) {
	for report, want := range map[string]Capacity{
		Capacity{2048, 256 * mib}.String(): {2048, 256 * mib},
		"-":                                {},
		"cores=4 memory=7":                 {Memory: 7},
		"descriptors=-1 memory=99999999999999999999": {},
	} {
		if got := Parse(report); got != want {
			t.Errorf("%q is read as %v", report, got)
		}
	}
}

func TestTheLeastLimitOnMemoryCounts(t *testing.T) {
	const v2, v1 = "0::/a/b\n", "5:cpu:/c\n4:memory:/a/b\n0::/\n"
	for name, c := range map[string]struct {
		// given has files and variables.
		given   map[string]string
		wantMiB uint64
	}{
		"the machine":          {map[string]string{"proc/self/cgroup": v2, "sys/fs/cgroup/a/b/memory.max": "max\n"}, 1024},
		"its own group":        {map[string]string{"proc/self/cgroup": v2, "sys/fs/cgroup/a/b/memory.max": "2097152\n"}, 2},
		"a group above":        {map[string]string{"proc/self/cgroup": v2, "sys/fs/cgroup/a/b/memory.max": "2097152\n", "sys/fs/cgroup/a/memory.max": "1048576\n"}, 1},
		"a container":          {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "3145728\n"}, 3},
		"version 1, unlimited": {map[string]string{"proc/self/cgroup": v1, "sys/fs/cgroup/memory/a/b/memory.limit_in_bytes": "9223372036854771712\n"}, 1024},
		"version 1, container": {map[string]string{"proc/self/cgroup": v1, "sys/fs/cgroup/memory/memory.limit_in_bytes": "4194304\n"}, 4},
		"a task":               {map[string]string{"NOMAD_MEMORY_LIMIT": "256"}, 256},
		"a task that may grow": {map[string]string{"NOMAD_MEMORY_LIMIT": "256", "NOMAD_MEMORY_MAX_LIMIT": "512"}, 512},
		"a task with no bound": {map[string]string{"NOMAD_MEMORY_LIMIT": "256", "NOMAD_MEMORY_MAX_LIMIT": "-1"}, 1024},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:        1048576 kB\nMemFree: 4 kB\n")}}
		for path, content := range c.given {
			root[path] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := memoryLimit(root, func(variable string) string { return c.given[variable] }); got != c.wantMiB*mib {
			t.Errorf("%s: %d bytes, want %d MiB", name, got, c.wantMiB)
		}
	}
}
