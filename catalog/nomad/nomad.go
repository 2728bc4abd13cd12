// Package nomad is the source that follows Nomad's native services.
//
// A registration alone does not mean that anything answers, so each is joined with the state of
// its allocation's tasks and with the results of Nomad's checks. Events only say what to read
// again, and a full read follows each reconnect and runs on a timer, since the stream may skip some.
package nomad

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
)

// Options configure the source. An empty field falls back on its NOMAD_* variable, as in Nomad's
// own commands, but for Namespaces.
type Options struct {
	// Address is host:port, or a URL with the scheme http, https or unix. Several agents of one
	// region are separated by commas, and one of them is used until it fails.
	Address string `yaml:"address" flag:"nomad" help:"Nomad at <ADDR>: host:port or URL, or several with commas; token and TLS also come from NOMAD_*"`
	// Region defaults to that of the agent.
	Region string `yaml:"region"`
	// Namespaces are those to read. None means all that the token may see.
	Namespaces []string `yaml:"namespaces" null:"refused" flag:"nomad-namespace" help:"read only these Nomad namespaces: a list of <NAME> (default all)"`
	// Token needs read-job on the namespaces, and read access to nodes.
	Token string
	// TokenFile holds the token and may change. It wins over Token.
	TokenFile string `yaml:"token_file" path:"yes" flag:"nomad-token-file" help:"<FILE> with Nomad's ACL token, read again when it changes"`
	// CAFile, CertFile, KeyFile and TLSServerName each imply HTTPS, unless Address has a scheme.
	CAFile        string `yaml:"ca_file" path:"yes"`
	CertFile      string `yaml:"cert_file" path:"yes"`
	KeyFile       string `yaml:"key_file" path:"yes"`
	TLSServerName string `yaml:"tls_server_name"`
	// KeepDisconnected leaves traffic on the allocations of a client that has lost touch with the servers.
	KeepDisconnected bool `yaml:"keep_disconnected"`
	// ChecksPerSecond is how many allocations may be asked for their check results each second.
	// The default is 100.
	ChecksPerSecond uint16 `yaml:"checks_per_second"`
}

type source struct {
	client  *client
	options Options
}

// New returns the source. It reads the files that the options name, and does not contact Nomad.
func New(options Options) (catalog.Source, error) {
	client, err := newClient(options)
	if err != nil {
		return nil, fmt.Errorf("nomad: %w", err)
	}
	return source{client, options}, nil
}

func (source) Name() string { return "nomad" }

func (s source) Location() catalog.Location {
	var scope []string
	if region := cmp.Or(s.options.Region, os.Getenv("NOMAD_REGION")); region != "" {
		scope = append(scope, "region "+region)
	}
	if namespaces := s.client.namespaces; len(namespaces) > 0 {
		scope = append(scope, "namespaces "+strings.Join(namespaces, ","))
	}
	return catalog.Location{Addresses: s.client.servers.Addresses(), Scope: strings.Join(scope, ", ")}
}

func (s source) Watch(ctx context.Context, sink catalog.Sink) {
	defer s.client.servers.CloseIdleConnections()
	newFollower(s.client, s.options, sink).run(ctx)
}

// workloadReads are two for new identities, and two for those that are checked again.
const workloadReads = 4

var _ auth.Nomad = source{}

// SigningKeys returns the JWKS with which Nomad signs workload identities.
func (s source) SigningKeys(ctx context.Context) ([]byte, error) {
	keys, _, err := get[json.RawMessage](ctx, s.client, request{path: "/.well-known/jwks.json"})
	return keys, err
}

// Runs reports whether an allocation is on its client. That includes one that is told to stop, whose proxy still has work to
// finish.
func (s source) Runs(ctx context.Context, namespace, id string) (bool, error) {
	if !s.client.wants(namespace) {
		return false, nil
	}
	found, err := find[wireAllocation](ctx, s.client, allocationRef(namespace, id).request(0))
	return found != nil && found.Namespace == namespace && found.onClient(), err
}
