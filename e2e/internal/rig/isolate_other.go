//go:build !linux

package rig

import "testing"

// Isolate skips a test that needs Linux's namespaces.
func Isolate(t *testing.T, _ string) (inside bool) {
	t.Helper()
	t.Skip("this test needs Linux, for a network namespace of its own")
	return false
}
