package envoy

import "syscall"

// endWithParent has Linux stop Envoy when Muster is killed, so that it does not keep its ports. Envoy also gets a
// process group of its own, and so not the Ctrl-C that is meant to start its drain.
func endWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Setpgid: true}
}
