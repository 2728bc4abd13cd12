// Package taskapi keeps files in step with Nomad's services and variables, from inside a task.
//
// A job's template could write the same files. But Nomad fails a task whose template has not reached the servers for about five
// minutes, so an outage of Nomad would end every allocation that has a proxy. Here it only leaves the files as they are.
package taskapi

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"go.uber.org/zap"

	"github.com/muster/muster/internal/files/atomicfile"
	"github.com/muster/muster/internal/files/secretfile"
)

const (
	// waitTime is how long Nomad may hold a query while nothing changes, and queryTimeout ends one that it never answers.
	waitTime     = 5 * time.Minute
	queryTimeout = waitTime + time.Minute
	// The pause between two queries doubles from the first to the second of these while they fail.
	shortestPause = 500 * time.Millisecond
	longestPause  = 16 * time.Second
)

// socketRoom is what the fixed parts of the API socket's path leave of the 107 bytes that it may have.
const socketRoom = 107 - len("/alloc/00000000-0000-0000-0000-000000000000//secrets/api.sock")

// Client reads Nomad through a task's API socket, as the task's own identity.
type Client struct {
	// Secrets is the task's private folder.
	Secrets string
	nomad   *api.Client
	token   secretfile.TokenSource
	logger  *zap.Logger
}

// New returns the client of the task that this process runs in.
func New(logger *zap.Logger) (c *Client, err error) {
	c = &Client{Secrets: os.Getenv("NOMAD_SECRETS_DIR"), logger: logger}
	if c.Secrets == "" {
		return nil, errors.New("this is not a Nomad task: NOMAD_SECRETS_DIR is not set")
	}
	socket := filepath.Join(c.Secrets, "api.sock")
	if _, err := os.Stat(socket); err != nil {
		return nil, fmt.Errorf("the task has no API socket, which Nomad leaves out if the client's data_dir and the task's name have over %d "+
			"characters together: give this client a shorter data_dir: %w", socketRoom, err)
	}
	if c.token, err = secretfile.FollowToken(filepath.Join(c.Secrets, "nomad_token")); err != nil {
		return nil, fmt.Errorf("the task needs identity { file = true }: %w", err)
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	c.nomad, err = api.NewClient(&api.Config{
		Address: "http://nomad", Namespace: os.Getenv("NOMAD_NAMESPACE"), HttpClient: &http.Client{Transport: &http.Transport{DialContext: dial}},
	})
	return c, err
}

// Source is something in Nomad that can be the content of a file.
type Source struct {
	description string
	// read returns "" if Nomad has no such thing.
	read func(*api.Client, *api.QueryOptions) (string, *api.QueryMeta, error)
}

// Addresses are those of a service's instances, one to a line.
func Addresses(namespace, service string) Source {
	read := func(nomad *api.Client, options *api.QueryOptions) (string, *api.QueryMeta, error) {
		options.Namespace = namespace
		instances, meta, err := nomad.Services().Get(service, options)
		var lines []string
		for _, instance := range instances {
			if instance.Address != "" && instance.Port != 0 {
				lines = append(lines, net.JoinHostPort(instance.Address, strconv.Itoa(instance.Port))+"\n")
			}
		}
		slices.Sort(lines)
		return strings.Join(lines, ""), meta, err
	}
	return Source{fmt.Sprintf("an instance of service %s in namespace %s", service, namespace), read}
}

// Item is one item of a variable in the task's namespace.
func Item(path, item string) Source {
	read := func(nomad *api.Client, options *api.QueryOptions) (string, *api.QueryMeta, error) {
		variable, meta, err := nomad.Variables().Peek(path, options)
		if variable == nil {
			return "", meta, err
		}
		return variable.Items[item], meta, err
	}
	return Source{fmt.Sprintf("item %s of variable %s", item, path), read}
}

// Mirror writes each version of a source to a file, until ctx ends. While Nomad does not answer, or lacks the source, the file
// stays as it is. It calls answered after each answer that it has dealt with.
func (c *Client) Mirror(ctx context.Context, source Source, path string, answered func()) {
	var index uint64
	var written, warned string
	warn := func(message string, fields ...zap.Field) {
		if message != warned {
			c.logger.Warn(message, fields...)
		}
		warned = message
	}
	for pause := shortestPause; ; {
		content, next, err := c.query(ctx, source, index)
		if err == nil && content != "" && content != written {
			err = atomicfile.Write(path, strings.NewReader(content), 0o600)
		}
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			warn("cannot follow "+source.description+"; trying again", zap.Error(err))
			index, pause = 0, min(2*pause, longestPause)
		default:
			if content == "" {
				warn("Nomad does not have " + source.description)
			} else {
				warned = ""
			}
			index, pause, written = next, shortestPause, content
			answered()
		}
		select {
		case <-time.After(pause + rand.N(pause)): //nolint:gosec // Not a secret.
		case <-ctx.Done():
			return
		}
	}
}

// query reads a source once Nomad is past an index, and returns the index of the answer. Any server may give it.
func (c *Client) query(ctx context.Context, source Source, index uint64) (content string, next uint64, err error) {
	token, err := c.token()
	if err != nil {
		return "", 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	options := &api.QueryOptions{AuthToken: token, AllowStale: true, WaitIndex: index, WaitTime: waitTime}
	content, meta, err := source.read(c.nomad, options.WithContext(ctx))
	if err != nil {
		return "", 0, err
	}
	return content, meta.LastIndex, nil
}
