package envoy

import "syscall"

// endWithParent keeps a killed Muster from leaving behind an Envoy that holds its ports. In a
// process group of its own, Envoy does not get the Ctrl-C that is meant to start its drain.
func endWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Setpgid: true}
}
