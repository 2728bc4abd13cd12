package bootstrap_test

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

func TestLaunchArgs(t *testing.T) {
	for _, test := range []struct {
		launch      bootstrap.Launch
		extra, want string
	}{
		{want: "--concurrency 1 --log-level info --disable-hot-restart"},
		{bootstrap.Launch{Concurrency: 4, LogLevel: "off"}, "--drain-time-s 5", "--concurrency 4 --log-level off --disable-hot-restart --drain-time-s 5"},
		{bootstrap.Launch{Concurrency: 4}, "--concurrency 8", "--log-level info --disable-hot-restart --concurrency 8"},
		{extra: "-l debug", want: "--concurrency 1 --disable-hot-restart -l debug"},
		{extra: "--log-level debug", want: "--concurrency 1 --disable-hot-restart --log-level debug"},
		{extra: "--base-id 7", want: "--concurrency 1 --log-level info --base-id 7"},
		{extra: "--disable-hot-restart", want: "--concurrency 1 --log-level info --disable-hot-restart"},
	} {
		got := strings.Join(test.launch.Args("envoy.json", strings.Fields(test.extra)), " ")
		if want := "--config-path envoy.json " + test.want; got != want {
			t.Errorf("%+v with %q:\n got %s\nwant %s", test.launch, test.extra, got, want)
		}
	}
}
