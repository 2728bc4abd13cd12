package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openTerminal(t *testing.T) (screen, device *os.File) {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	must(t, err)
	device, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	return screen, device
}

func openPipe(t *testing.T) (reader, writer *os.File) {
	t.Helper()
	reader, writer, err := os.Pipe()
	must(t, err)
	return reader, writer
}

// adminThatRecovers is in order, then only older, then out of order, and then has a problem.
func adminThatRecovers(t *testing.T) string {
	t.Helper()
	const status = `{"sources": [{"name": "file", "ready": true, "age_seconds": %d}], "proxies": [], "problems": [%s]}`
	answers := make(chan string, 3)
	answers <- fmt.Sprintf(status, 1, "")
	answers <- fmt.Sprintf(status, 2, "")
	answers <- "nonsense"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case answer := <-answers:
			_, _ = io.WriteString(w, answer)
		default:
			_, _ = fmt.Fprintf(w, status, 3, `{"subject": "the end"}`)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestStatusWatch(t *testing.T) {
	t.Parallel()
	const green, redraw, outage = "\x1b[32mok\x1b[0m", "\x1b[2J", "does not answer like"
	for name, test := range map[string]struct {
		open           func(*testing.T) (*os.File, *os.File)
		flag, variable string
		until          string
		counts         map[string]int
	}{
		"terminal": {openTerminal, "-w", "NO_COLOR=", "the end", map[string]int{green: 3, redraw: 4, outage: 1}},
		"NO_COLOR": {openTerminal, "-w", "NO_COLOR=1", "No problems.", map[string]int{"\x1b[0m": 0, redraw: 1}},
		"pipe":     {openPipe, "-w", "NO_COLOR=", "the end", map[string]int{"\x1b": 0, "SOURCE": 2, outage: 1}},
		"JSON":     {openTerminal, "--json", "NO_COLOR=", `"subject"`, map[string]int{"\x1b": 0, `{"sources":`: 2, outage: 1}},
	} {
		// The cases mostly wait, so they all start before any is read.
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		reader, writer := test.open(t)
		process := exec.CommandContext(ctx, "muster", "status", "--watch", test.flag, "--admin-addr", adminThatRecovers(t))
		process.Env, process.Stdout, process.Stderr = []string{noExitDelay, test.variable}, writer, writer
		must(t, process.Start())
		must(t, writer.Close())
		defer func() {
			defer cancel()
			var shown strings.Builder
			for lines := bufio.NewScanner(reader); !strings.Contains(shown.String(), test.until) && lines.Scan(); {
				shown.WriteString(lines.Text() + "\n")
			}
			must(t, process.Process.Signal(os.Interrupt))
			if err := process.Wait(); err != nil {
				t.Errorf("%s: %v", name, err)
			}
			must(t, reader.Close())
			for text, want := range test.counts {
				if got := strings.Count(shown.String(), text); got != want {
					t.Errorf("%s: %q is shown %d times, want %d, in %q", name, text, got, want, shown.String())
				}
			}
		}()
	}
}
