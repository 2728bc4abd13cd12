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
	"time"

	"github.com/muster/muster/catalog"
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

func (s source) Watch(ctx context.Context, sink catalog.Sink) {
	defer s.client.transport.CloseIdleConnections()
	f := follower{
		client: s.client, sink: sink, pollInterval: s.options.PollInterval,
		rotation: s.client.members.Rotation(), stream: newStream(s.client), tracker: tracker{forceHost: s.options.ForceHost},
	}
	f.run(ctx)
}
