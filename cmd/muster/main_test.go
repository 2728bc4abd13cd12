package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/muster/muster/internal/netaddr"
)

// patience bounds each wait, so that a hang is reported with the script's log.
const patience = time.Minute

// noExitDelay keeps the race detector from idling for a second as each program exits.
const noExitDelay = "GORACE=atexit_sleep_ms=0"

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"muster": main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			// No script may meet a real server at the default addresses.
			env.Setenv("MUSTER_XDS_ADDR", "unix://xds.sock")
			env.Setenv("MUSTER_ADMIN_ADDR", "unix://admin.sock")
			env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, ".state"))
			env.Vars = append(env.Vars, noExitDelay)
			env.Setenv("EXAMPLES", inRepository(t, "examples"))
			env.Values[shellKey{}] = &shell{env: env.Vars}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": command((*shell).exits),
			"start": command((*shell).start),
			"await": command((*shell).await),
			"end":   command((*shell).end),
			"get":   command((*shell).get),
			"pad":   pad,

			"served":     served,
			"documented": documented,
		},
	})
}

// pad FILE N makes a file of N MiB, which takes no room.
func pad(ts *testscript.TestScript, _ bool, args []string) {
	size, err := strconv.ParseInt(args[1], 10, 64)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), nil, 0o600))
	ts.Check(os.Truncate(ts.MkAbs(args[0]), size<<20))
}

type shellKey struct{}

// shell has the commands that scripts need beyond testscript's own, which tell neither one exit
// code from another nor what a background program has logged so far.
type shell struct {
	env []string

	background *exec.Cmd
	stdout     strings.Builder
	stderr     *bufio.Scanner
	logged     strings.Builder
}

func command(run func(*shell, *testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) == 0 {
			ts.Fatalf("the command needs arguments, and cannot be negated")
		}
		run(ts.Value(shellKey{}).(*shell), ts, args)
	}
}

// exits CODE PROGRAM ARGS... is exec for a program that must fail with that code.
func (*shell) exits(ts *testscript.TestScript, args []string) {
	if err := ts.Exec(args[1], args[2:]...); fmt.Sprint(err) != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// start PROGRAM ARGS... runs the one background program, in the script's initial environment.
func (s *shell) start(ts *testscript.TestScript, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	process := exec.CommandContext(ctx, args[0], args[1:]...)
	*s = shell{env: s.env, background: process}
	process.Dir, process.Env, process.Stdout = ts.MkAbs("."), s.env, &s.stdout
	ts.Defer(func() {
		cancel()
		_ = process.Wait()
	})
	stderr, err := process.StderrPipe()
	ts.Check(err)
	s.stderr = bufio.NewScanner(stderr)
	ts.Check(process.Start())
}

// await PATTERN reads the background program's log up to a match. Named groups become variables.
func (s *shell) await(ts *testscript.TestScript, args []string) {
	pattern := regexp.MustCompile(args[0])
	for s.readLine() {
		if groups := pattern.FindStringSubmatch(s.stderr.Text()); groups != nil {
			for i, name := range pattern.SubexpNames() {
				if name != "" {
					ts.Setenv(name, groups[i])
				}
			}
			return
		}
	}
	ts.Fatalf("the log ended with no match:\n%s", &s.logged)
}

func (s *shell) readLine() bool {
	if !s.stderr.Scan() {
		return false
	}
	s.logged.WriteString(s.stderr.Text() + "\n")
	return true
}

// end INT|TERM|KILL signals the background program, and gives its output to stdout and stderr.
// Unless it is killed, it must exit with 0.
func (s *shell) end(ts *testscript.TestScript, args []string) {
	signal := map[string]os.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL}[args[0]]
	ts.Check(s.background.Process.Signal(signal))
	for s.readLine() {
		continue
	}
	if err := s.background.Wait(); err != nil && signal != syscall.SIGKILL {
		ts.Fatalf("%v:\n%s", err, &s.logged)
	}
	_, _ = io.WriteString(ts.Stdout(), s.stdout.String())
	_, _ = io.WriteString(ts.Stderr(), s.logged.String())
}

// get ADDRESS PATH writes the status code and the body of a response to stdout.
func (*shell) get(ts *testscript.TestScript, args []string) {
	address, err := netaddr.Parse(args[0])
	ts.Check(err)
	if address.Socket != "" {
		address.Socket = ts.MkAbs(address.Socket)
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		network, target := address.Network()
		return new(net.Dialer).DialContext(ctx, network, target)
	}
	client := http.Client{Timeout: patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://localhost"+args[1], nil)
	ts.Check(err)
	response, err := client.Do(request)
	ts.Check(err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	ts.Check(err)
	_, _ = fmt.Fprintf(ts.Stdout(), "%d %s", response.StatusCode, body)
}
