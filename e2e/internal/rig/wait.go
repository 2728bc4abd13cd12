package rig

import (
	"testing"
	"time"
)

// patience only ends a test that would hang. It is far longer than anything should take.
const patience = 90 * time.Second

// Await returns once the condition gives no error. It polls, since other processes raise no events here.
func Await(tb testing.TB, what string, condition func() error) {
	tb.Helper()
	deadline := time.Now().Add(patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			tb.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}
