//go:build !linux

package envoy

import "syscall"

// endWithParent has no equivalent on this system.
func endWithParent() *syscall.SysProcAttr { return nil }
