package docker

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The types in this file have only the fields that are used. A container's environment and command are not among them,
// and nor is the output of its health check, so those are never decoded.

// idForm fits the IDs of containers, which are put into paths.
var idForm = regexp.MustCompile(`^[0-9A-Za-z_-]+$`)

// wireSummary is an entry in the list of containers.
type wireSummary struct {
	ID     string
	Names  []string
	State  state
	Labels labels
}

// name returns the container's own name. A name with a further slash is a link's.
func (s wireSummary) name() string {
	for _, name := range s.Names {
		if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
			return name
		}
	}
	return s.ID
}

// wireContainer is the answer to an inspection.
type wireContainer struct {
	ID, Name string
	Created  time.Time
	State    struct {
		Status    state
		StartedAt time.Time
		// Health has no status if there is no check.
		Health struct{ Status string }
	}
	Config struct {
		Labels       labels
		ExposedPorts map[string]struct{}
		StopSignal   string
		// StopTimeout is in seconds. It is nil for the default, and negative for no limit.
		StopTimeout *int
	}
	HostConfig      struct{ NetworkMode string }
	NetworkSettings struct {
		// Ports has each exposed port, such as "80/tcp". Docker leaves it empty unless the container runs on a bridge.
		Ports    map[string][]wireBinding
		Networks map[string]wireEndpoint
	}
}

func (c *wireContainer) name() string { return strings.TrimPrefix(c.Name, "/") }

// state is a container's state, in the engine's words.
type state string

const (
	running state = "running"
	paused  state = "paused"
	exited  state = "exited"
	// stopping is Podman's.
	stopping state = "stopping"
)

// hasProcess reports whether a container in this state is alive, and so has its addresses.
func (s state) hasProcess() bool { return slices.Contains([]state{running, paused, stopping}, s) }

// matters reports whether a container is to be kept. One that is not alive may ask to keep its routes.
func matters(s state, l labels) bool { return s.hasProcess() || l.isTrue(allowNonRunningLabel) }

// wireBinding is one place at which a port is published.
type wireBinding struct{ HostIP, HostPort string }

// wireEndpoint is a container's place on one network.
type wireEndpoint struct{ NetworkID, IPAddress, GlobalIPv6Address, Gateway string }

// wireNetwork is an entry in the list of networks.
type wireNetwork struct {
	Name, Driver string
	Internal     bool
	// IPAM is a pointer so that networks can be compared.
	IPAM *struct{ Config []struct{ Gateway string } }
}

// wireEvent is a line of the event stream.
type wireEvent struct {
	Type, Action string
	Actor        struct {
		ID string
		// Attributes has Signal in a kill, and Container in an event of a network. Podman 5.8 gives neither.
		Attributes struct{ Signal, Container string }
	}
	TimeNano int64
}

// parsePort reads a port number, and returns 0 for anything else.
func parsePort(text string) uint16 {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(number)
}
