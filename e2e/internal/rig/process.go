package rig

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Command is a program to run.
type Command struct {
	Path string
	Args []string
	// Env is added to an environment that is free of the caller's Muster, Consul, Nomad and Docker settings.
	// Unless it sets XDG_STATE_HOME, each run of the command has an empty folder for that.
	Env []string
	// Dir is the working directory, if not that of the tests.
	Dir string
}

// Muster is the built binary with some arguments.
func Muster(args ...string) Command { return Command{Path: Program("muster"), Args: args} }

// With adds variables, each KEY=VALUE.
func (c Command) With(env ...string) Command {
	c.Env = slices.Concat(c.Env, env)
	return c
}

func (c Command) String() string { return filepath.Base(c.Path) + " " + strings.Join(c.Args, " ") }

// withStateHome keeps a server's default state folder out of the user's home.
func (c Command) withStateHome(tb testing.TB) Command {
	tb.Helper()
	if slices.ContainsFunc(c.Env, func(variable string) bool { return strings.HasPrefix(variable, "XDG_STATE_HOME=") }) {
		return c
	}
	return c.With("XDG_STATE_HOME=" + tb.TempDir())
}

func (c Command) prepare(ctx context.Context) *exec.Cmd {
	command := exec.CommandContext(ctx, c.Path, c.Args...)
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		prefix, _, _ := strings.Cut(variable, "_")
		return slices.Contains([]string{"MUSTER", "CONSUL", "NOMAD", "DOCKER"}, prefix)
	})
	// The race detector otherwise pauses for a second before each exit.
	command.Env = slices.Concat(inherited, []string{"CHECKPOINT_DISABLE=1", "GORACE=atexit_sleep_ms=0"}, c.Env)
	command.Dir, command.SysProcAttr, command.WaitDelay = c.Dir, endWithParent(), time.Second
	return command
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run waits for the command, whatever its exit code.
func (c Command) Run(tb testing.TB) Result {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := c.withStateHome(tb).prepare(ctx)
	command.Stdout, command.Stderr = &stdout, &stderr
	err := command.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); ctx.Err() != nil || err != nil && !exited {
		tb.Fatalf("%s: %v\n%s%s", c, err, &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// Output runs a command that must succeed.
func (c Command) Output(tb testing.TB) string {
	tb.Helper()
	result := c.Run(tb)
	if result.Code != 0 {
		tb.Fatalf("%s: exit code %d\n%s%s", c, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Process is a command that runs in the background.
type Process struct {
	command *exec.Cmd
	exited  chan struct{}
	output  syncBuffer
}

// Start starts the command. The end of its output is logged if the test fails.
func (c Command) Start(tb testing.TB) *Process {
	tb.Helper()
	p := &Process{command: c.withStateHome(tb).prepare(context.Background()), exited: make(chan struct{})}
	p.command.Stdout, p.command.Stderr = &p.output, &p.output
	Check(tb, p.command.Start())
	go func() {
		_ = p.command.Wait() // Stop reports the exit code.
		close(p.exited)
	}()
	tb.Cleanup(func() {
		p.Stop()
		output := p.Output()
		if _, report, raced := strings.Cut(output, "WARNING: DATA RACE"); raced {
			tb.Errorf("%s had a data race:%s", c, report)
		} else if tb.Failed() {
			tb.Logf("output of %s:\n%s", c, output[max(0, len(output)-3000):])
		}
	})
	return p
}

// Output is what the process has written so far, on both streams.
func (p *Process) Output() string { return p.output.String() }

// Stop asks the process to end, and returns its exit code.
func (p *Process) Stop() int {
	_ = p.command.Process.Signal(syscall.SIGTERM) // It may have ended already.
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.Kill()
	}
	return p.command.ProcessState.ExitCode()
}

// Wait waits for the process to end by itself, and returns its exit code.
func (p *Process) Wait(tb testing.TB) int {
	tb.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		tb.Fatal("the process does not end")
	}
	return p.command.ProcessState.ExitCode()
}

// Signal sends the process a signal.
func (p *Process) Signal(tb testing.TB, signal os.Signal) {
	tb.Helper()
	Check(tb, p.command.Process.Signal(signal))
}

// Interrupt sends the process SIGINT, unless it has ended.
func (p *Process) Interrupt() { _ = p.command.Process.Signal(os.Interrupt) }

// Pause stops the process until the returned function is called, or the test ends. The kernel goes on
// accepting its connections.
func (p *Process) Pause(tb testing.TB) (resume func()) {
	tb.Helper()
	p.Signal(tb, syscall.SIGSTOP)
	resume = func() { _ = p.command.Process.Signal(syscall.SIGCONT) } // It may have ended since.
	tb.Cleanup(resume)
	return resume
}

// Kill ends the process with no warning.
func (p *Process) Kill() {
	_ = p.command.Process.Kill()
	<-p.exited
}

type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
