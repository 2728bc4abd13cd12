//go:build !linux

package filewatch

import "os"

// openForWriting cannot tell on this system.
func openForWriting(*os.File) bool { return false }
