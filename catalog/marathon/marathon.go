// Package marathon has the sources that follow Marathon's apps: from Marathon itself, or from the
// tree that marathon-consul keeps in Consul KV. Pods are out of scope.
//
// One request reads every app with its tasks. Events only say when to read again, and a read also
// follows each connect and runs on a timer, since the stream has no replay and may drop events.
package marathon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/wakeup"
)

// Options configure the source. Only URLs is required.
type Options struct {
	// URLs are members of one cluster, each host:port or an http or https URL. A URL may have a
	// path, as on DC/OS, and a user and password of its own.
	URLs []string `yaml:"urls" flag:"marathon" help:"the members of one Marathon cluster: a list of <URL>"`
	// Username and Password are for HTTP basic authentication.
	Username string `yaml:"username" flag:"marathon-username" help:"<NAME> for Marathon's basic authentication"`
	Password string
	// TokenFile holds a DC/OS token and may change. It rules out basic authentication.
	TokenFile string `yaml:"token_file" path:"yes" flag:"marathon-token-file" help:"<FILE> with a DC/OS token, read again for each request"`
	// CAFile, CertFile and KeyFile each imply HTTPS for a URL with no scheme.
	CAFile   string `yaml:"ca_file" path:"yes"`
	CertFile string `yaml:"cert_file" path:"yes"`
	KeyFile  string `yaml:"key_file" path:"yes"`
	// DialTimeout bounds connecting, and then the TLS handshake. The default is 5 seconds.
	DialTimeout time.Duration `yaml:"dial_timeout"`
	// KeepAlive is the interval of TCP keepalive probes. The default is 15 seconds.
	KeepAlive time.Duration `yaml:"keep_alive"`
	// RequestTimeout bounds one read from one member. The default is 20 seconds.
	RequestTimeout time.Duration `yaml:"request_timeout"`
	// PollInterval is the longest time between two reads. The default is 30 seconds.
	PollInterval time.Duration `yaml:"poll_interval"`
	// ForceHost gives no traffic to a task's own IP, even where its port is not mapped to the host.
	// The label muster.address_mode overrules it.
	ForceHost bool
}

// source follows the apps of one Marathon cluster.
type source struct {
	client  *client
	options Options
}

// New returns the source. It reads the files that the options name, and does not contact Marathon.
func New(options Options) (catalog.Source, error) {
	if min(options.DialTimeout, options.KeepAlive, options.RequestTimeout, options.PollInterval) < 0 {
		return nil, errors.New("marathon: a timeout or an interval is negative")
	}
	options.DialTimeout = cmp.Or(options.DialTimeout, 5*time.Second)
	options.KeepAlive = cmp.Or(options.KeepAlive, 15*time.Second)
	options.RequestTimeout = cmp.Or(options.RequestTimeout, 20*time.Second)
	options.PollInterval = cmp.Or(options.PollInterval, 30*time.Second)
	client, err := newClient(options)
	if err != nil {
		return nil, fmt.Errorf("marathon: %w", err)
	}
	return source{client, options}, nil
}

func (source) Name() string { return "marathon" }

func (s source) Location() catalog.Location {
	return catalog.Location{Addresses: s.client.members.Addresses()}
}

const (
	// minRest and maxRest bound the rest after a read, which is as long as the read took. Events merge meanwhile.
	minRest, maxRest = 100 * time.Millisecond, 2 * time.Second
	// readinessPoll is the time between reads while readiness is checked, since its changes have no event.
	readinessPoll = 2 * time.Second
	// streamlessPoll is the time between reads while no member gives a stream.
	streamlessPoll = 5 * time.Second
	// streamSilence is how long the stream may be silent, missing a keepalive, before a read checks on Marathon.
	streamSilence = 15 * time.Second
)

// follower reads the apps whenever the stream or a timer says so, one read at a time, and reports them.
type follower struct {
	source
	sink     catalog.Sink
	rotation remote.Rotation
	stream   *stream
	tracker  tracker
	// problems are those last reported, and rest is the least time before the next read.
	problems []catalog.Problem
	rest     time.Duration
}

// Watch opens the event stream once the first read has succeeded, and then reads whenever that is due.
func (s source) Watch(ctx context.Context, sink catalog.Sink) {
	defer s.client.members.CloseIdleConnections()
	f := follower{
		source: s, sink: sink, rotation: s.client.members.Rotation(), tracker: tracker{forceHost: s.options.ForceHost},
		stream: &stream{client: s.client, changed: make(chan struct{}, 1), alive: make(chan struct{}, 1)},
	}
	if !remote.Retry(ctx, f.read, sink.Fail) {
		return
	}
	members := f.rotation
	stop := remote.Start(ctx, func(ctx context.Context) { f.stream.run(ctx, members) })
	defer stop()
	for f.awaitChange(ctx) {
		remote.Retry(ctx, f.read, sink.Fail)
	}
}

// read reports the apps of the first member that answers.
func (f *follower) read(ctx context.Context) error {
	start := time.Now()
	var apps []wireApp
	err := f.rotation.Try(ctx, func(ctx context.Context) (err error) {
		apps, err = f.client.readApps(ctx)
		f.tracker.interrupted = f.tracker.interrupted || err != nil
		return err
	})
	if err != nil {
		return err
	}
	update := f.tracker.replace(apps)
	if cause := f.stream.failure.Load(); cause != nil {
		delay := min(f.options.PollInterval, streamlessPoll)
		update.Problems = append(update.Problems, catalog.Problem{
			Subject:  "Marathon's event stream",
			Cause:    *cause,
			Fix:      fmt.Sprintf("let /v2/events of the leader be reached; until then changes show within %s", delay),
			Severity: catalog.SeverityWarning,
		})
	}
	f.problems = slices.Clone(update.Problems)
	f.sink.Update(update)
	f.rest = min(max(time.Since(start), minRest), maxRest)
	return nil
}

// awaitChange waits until the next read is due, and reports false if ctx has ended. Meanwhile each of the
// stream's keepalives confirms to the sink that all is well.
func (f *follower) awaitChange(ctx context.Context) bool {
	interval := f.options.PollInterval
	if f.stream.failure.Load() != nil {
		interval = min(interval, streamlessPoll)
	}
	if f.tracker.awaitsReadiness() {
		interval = min(interval, readinessPoll)
	}
	if !wakeup.Sleep(ctx, f.rest) {
		return false
	}
	poll, silence := time.After(interval-f.rest), time.After(streamSilence-f.rest)
	for confirmed := time.Now(); ; {
		select {
		case <-f.stream.alive:
			silence = time.After(streamSilence)
			if time.Since(confirmed) >= remote.ConfirmInterval/2 {
				confirmed = time.Now()
				f.sink.Update(catalog.Update{Problems: slices.Clone(f.problems)})
			}
			continue
		case <-f.stream.changed:
		case <-poll:
		case <-silence:
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
}
