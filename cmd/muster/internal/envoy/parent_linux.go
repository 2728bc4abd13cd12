package envoy

import "syscall"

// endWithParent keeps a killed Muster from leaving behind an Envoy that holds its ports.
func endWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
}
