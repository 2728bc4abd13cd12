package xds

import (
	"runtime"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	// The race detector can crash when two threads fire timers of one synctest bubble (go.dev/issue/78156).
	runtime.GOMAXPROCS(1)
	goleak.VerifyTestMain(m)
}
