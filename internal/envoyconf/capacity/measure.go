package capacity

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"syscall"
)

// Claim raises the soft limit on descriptors as far as it goes, and returns the capacity that a
// child of this process will have.
func Claim() (Capacity, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return Capacity{}, fmt.Errorf("reading the limit on open files: %w", err)
	}
	// Go has raised its own, but gives children the original unless the limit is set again. On
	// macOS the hard limit is out of reach, and Go's choice is the highest.
	raised := syscall.Rlimit{Cur: limit.Max, Max: limit.Max}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &raised); err == nil {
		limit = raised
	} else if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return Capacity{}, fmt.Errorf("raising the limit on open files: %w", err)
	}
	return Capacity{Descriptors: limit.Cur, Memory: memoryLimit(os.DirFS("/"), os.Getenv)}, nil
}

// MachineMemory is the memory of the whole machine, or 0 on other systems than Linux.
func MachineMemory() uint64 { return machineMemory(os.DirFS("/")) }

var memTotal = regexp.MustCompile(`MemTotal:\s*(\d+)`)

func machineMemory(root fs.FS) uint64 {
	if match := memTotal.FindStringSubmatch(read(root, "proc/meminfo")); match != nil {
		return number(match[1]) << 10
	}
	return 0
}

// memoryLimit is the least of the machine's memory, the Nomad task's and that of each cgroup above
// this process. measure.lua finds the same from inside Envoy.
func memoryLimit(root fs.FS, getenv func(string) string) uint64 {
	least := machineMemory(root)
	bound := func(limit uint64) {
		if limit > 0 {
			least = min(cmp.Or(least, limit), limit)
		}
	}
	// Nomad's exec driver hides the cgroups from a task.
	bound(number(cmp.Or(getenv("NOMAD_MEMORY_MAX_LIMIT"), getenv("NOMAD_MEMORY_LIMIT"))) << 20)
	for line := range strings.Lines(read(root, "proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		mount, file := "sys/fs/cgroup", "memory.max"
		if strings.Contains(controllers, "memory") {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if controllers != "" {
			continue
		}
		// A container may have its own group at the top of the mount, whatever that group's path.
		for group = path.Join("/", group); ; group = path.Dir(group) {
			bound(number(read(root, path.Join(mount, group, file))))
			if group == "/" {
				break
			}
		}
	}
	return least
}

// read returns a file's content, or "" if it cannot be read: most of these files exist only on some systems.
func read(root fs.FS, name string) string {
	content, _ := fs.ReadFile(root, name)
	return string(content)
}
