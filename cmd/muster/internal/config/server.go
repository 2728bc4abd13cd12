package config

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/text/choice"
)

// ServerKeys are the settings of the server's process: where it listens, whom it admits and what it saves.
type ServerKeys struct {
	XDSAddrs []netaddr.Address `yaml:"xds_addr" path:"socket" flag:"xds-addr" for:"rules,server,bootstrap" help:"xDS listeners, or where Envoy connects: a list of <ADDR>, each host:port or unix://PATH; for run also file:PATH, a file that lists them (default 127.0.0.1:18000)"`
	// XDSList is the PATH of --xds-addr file:PATH. It takes the place of XDSAddrs.
	XDSList string

	AdminAddr netaddr.Address `yaml:"admin_addr" path:"socket" flag:"admin-addr,list" for:"rules,server,client" help:"the admin API is at <ADDR>; status and release take a list of replicas (default 127.0.0.1:18001)"`
	// OtherAdminAddrs are the further replicas that --admin-addr lists.
	OtherAdminAddrs []netaddr.Address

	AdminHosts     []HostName `yaml:"admin_hosts" flag:"admin-host" help:"browsers may reach an admin API that has no token under these names too: a list of <NAME>"`
	AdminTokenFile string     `yaml:"admin_token_file" null:"refused" path:"yes" flag:"admin-token-file" for:"rules,server,client" help:"<FILE> with the admin API's token"`

	Insecure bool `yaml:"insecure" reload:"ignore" flag:"insecure" help:"listen beyond loopback even without authentication or TLS"`
	TLS      TLS  `yaml:"tls"`
	Auth     Auth `yaml:"auth"`

	StateDir   string         `yaml:"state_dir" path:"or-none" reload:"warn" flag:"state-dir" help:"save the last good catalog in <DIR>, or with none nowhere (default under ~/.local/state/muster)"`
	SourceWait *time.Duration `yaml:"source_wait" reload:"ignore" flag:"source-wait" help:"at the start, wait this <DURATION> for a source that is down and has no saved state (default 10s)"`
	HoldTime   *time.Duration `yaml:"hold_time" reload:"warn" flag:"hold-time" help:"hold back a mass removal, and keep instances out of sight, for this <DURATION>, or with 0 not at all (default 15m)"`

	Streams   Streams   `yaml:"streams" reload:"warn"`
	Pprof     bool      `yaml:"pprof" flag:"pprof" help:"serve Go's profiles under /debug/pprof/ on the admin port"`
	LogFormat LogFormat `yaml:"log_format" reload:"warn" flag:"log-format" help:"form of Muster's own logs: <text|json> (default text)"`
}

// Streams limits the xDS streams. It converts to pacing.Settings, which describes the fields.
type Streams struct {
	MaxStreams   uint32        `yaml:"max" flag:"max-streams,positive" help:"serve at most <N> streams at once (default 50000)"`
	Rate         uint32        `yaml:"rate" flag:"stream-rate,positive" help:"admit at most <N> new streams a second (default 2000)"`
	MaxAge       time.Duration `yaml:"max_age" flag:"max-stream-age,positive" help:"end each stream after half to all of <DURATION>, so that replicas even out (default 1h)"`
	ShutdownTime time.Duration `yaml:"shutdown_time" flag:"shutdown-time,positive" help:"when stopping, shed the streams within <DURATION> (default 10s)"`
}

// NoStateDir, in the place of a state folder, turns saving off.
const NoStateDir = "none"

// Outages holds state_dir, source_wait and hold_time in the form of a watcher's options.
type Outages struct {
	StateDir   string
	SourceWait time.Duration
	HoldTime   time.Duration
}

// Outages converts those keys. An explicit 0 means "not at all" to the user, but the default to a watcher.
func (c *Config) Outages() Outages {
	var o Outages
	if c.StateDir != NoStateDir {
		o.StateDir = c.StateDir
	}
	if c.SourceWait != nil {
		o.SourceWait = max(*c.SourceWait, time.Nanosecond)
	}
	if c.HoldTime != nil {
		o.HoldTime = cmp.Or(*c.HoldTime, -1)
	}
	return o
}

// AdminAddrs returns the admin API of each replica, of which AdminAddr is the first.
func (c *Config) AdminAddrs() []netaddr.Address {
	return append([]netaddr.Address{c.AdminAddr}, c.OtherAdminAddrs...)
}

// AdminNames returns the host names under which browsers may reach the admin API.
func (c *Config) AdminNames() []string {
	names := []string{c.AdminAddr.Host}
	for _, name := range c.AdminHosts {
		names = append(names, string(name))
	}
	return names
}

// ErrListOnlyForRun refuses --xds-addr file:PATH where nothing would follow the file.
var ErrListOnlyForRun = Usagef("--xds-addr file:PATH is only for muster run, which follows the file while Envoy runs: " +
	"here, give the addresses themselves")

// applyXDSAddrs reads --xds-addr, which is either addresses or one file:PATH.
func applyXDSAddrs(c *Config, values []string) error {
	if !slices.ContainsFunc(values, func(value string) bool { return strings.HasPrefix(value, "file:") }) {
		return new(setting).set(reflect.ValueOf(&c.XDSAddrs).Elem(), values)
	}
	c.XDSList = strings.TrimPrefix(strings.TrimPrefix(values[0], "file:"), "//")
	if len(values) > 1 || c.XDSList == "" {
		return errors.New("want one file:PATH, and no other address beside it")
	}
	return nil
}

// applyAdminAddrs reads --admin-addr, and drops the addresses that it repeats.
func applyAdminAddrs(c *Config, values []string) error {
	addresses, err := choice.ParseAll[netaddr.Address](values)
	if err == nil {
		c.AdminAddr, c.OtherAdminAddrs = addresses[0], addresses[1:]
	}
	return err
}

// checkListeners refuses the forms of those two flags that only a client can use.
func (c *Config) checkListeners() error {
	switch {
	case c.XDSList != "":
		return ErrListOnlyForRun
	case len(c.OtherAdminAddrs) > 0:
		return Usagef("--admin-addr: a server has one admin address, and only its clients take a list")
	}
	return nil
}
