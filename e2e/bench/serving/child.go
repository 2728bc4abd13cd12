package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/muster/muster/e2e/bench/measure"
)

// child is a server's process, as the load sees it.
type child struct {
	measure.Process
	address string
	command *exec.Cmd
	orders  *json.Encoder
	answers *json.Decoder
}

// startChild returns once the server is ready.
func startChild(ctx context.Context, s setup) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, self)
	command.Env, command.Stderr = append(os.Environ(), serverVariable+"=1"), os.Stderr
	in, inErr := command.StdinPipe()
	out, outErr := command.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	c := &child{Process: measure.Process(command.Process.Pid), command: command, orders: json.NewEncoder(in), answers: json.NewDecoder(out)}
	if err := errors.Join(c.orders.Encode(s), c.answers.Decode(&c.address)); err != nil {
		c.stop()
		return nil, fmt.Errorf("starting the server: %w", err)
	}
	return c, nil
}

func (c *child) tell(o order) (used usage, err error) {
	if err := errors.Join(c.orders.Encode(o), c.answers.Decode(&used)); err != nil {
		return used, fmt.Errorf("the server has ended: %w", err)
	}
	return used, nil
}

// footprint is the resident set after a forced garbage collection, and what the runtime makes of it.
type footprint struct {
	measure.Memory
	usage
}

func (c *child) settledMemory() (f footprint, err error) {
	if f.usage, err = c.tell(order{Collect: true}); err != nil {
		return f, err
	}
	f.Memory, err = c.Memory()
	return f, err
}

// stop may be called again.
func (c *child) stop() {
	_ = c.command.Process.Kill() // It fails only if the process has ended.
	_ = c.command.Wait()         // It reports the kill.
}
