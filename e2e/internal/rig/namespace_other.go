//go:build !linux

package rig

import (
	"errors"
	"syscall"
)

func rerunInNamespace() (code int, ran bool) { return 0, false }

// InNamespace reports whether the tests have a network of their own, which they may change.
func InNamespace() bool { return false }

func enterNamespace() error { return nil }

func endWithParent() *syscall.SysProcAttr { return nil }

// InNetwork fails, as only Linux has network namespaces.
func InNetwork(string, func()) error { return errors.ErrUnsupported }
