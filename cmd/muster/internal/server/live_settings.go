package server

import (
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/acme"
	"github.com/muster/muster/cmd/muster/internal/credentials"
	"github.com/muster/muster/cmd/muster/internal/credentials/authfiles"
	"github.com/muster/muster/cmd/muster/internal/credentials/certfiles"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/problem"
)

// liveRules makes the watcher's rules out of the settings, the fleets' certificate files, ACME and the built-in CA,
// and replaces them whole when any of those changes. It is the only way in which they reach the xDS server.
type liveRules struct {
	logger  *zap.Logger
	watcher *watch.Watcher
	ca      *credentials.CA
	// acme is nil until the server serves.
	acme atomic.Pointer[acme.Manager]
	// problems are those of the certificate files, and freezeProblems those of a frozen configuration.
	problems, freezeProblems *problem.Log[struct{}]
	// stateDir is where a freeze is saved, if anywhere. parse reads a saved configuration file, and is nil on a server that has none.
	stateDir string
	parse    func(text []byte) (settings, error)

	mu       sync.Mutex
	settings settings
	fileReader
	sidecars liveSidecars
	// secrets are what the files hold, in the order of the fleets.
	secrets []fleet.Secrets
	// warnOfKeys says that xDS is open to others, and that no private key has been served over it yet.
	warnOfKeys bool
	// overrides are those in force. frozen is nil unless a freeze is among them.
	overrides []override.Override
	frozen    *frozenConfig
}

// fileReader reads the files that a configuration's fleets name, and remembers the last good content of each.
type fileReader struct {
	files     certfiles.Memory
	authFiles authfiles.Memory
	traefik   traefikFiles
}

// use takes in new settings, with the certificate files that they name.
func (r *liveRules) use(next settings) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settings = next
	r.secrets = r.readFiles().Fleets
	r.ca.SetLeafTTL(time.Duration(next.config.CA.LeafTTL))
	r.configureACME()
	r.publish()
}

// fleets returns those that are in use.
func (r *liveRules) fleets() []*fleet.Fleet {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.settings.fleets
}

// scanFiles takes in any change of a certificate, of an upstream CA or of Traefik's files.
func (r *liveRules) scanFiles() filewatch.Scan {
	r.mu.Lock()
	defer r.mu.Unlock()
	sidecars := r.sidecars.current
	reading := r.readFiles()
	frozen, frozenChanged := r.scanFrozenFiles()
	switch {
	case !reflect.DeepEqual(reading.Fleets, r.secrets):
		what := changedFiles(r.secrets, reading.Fleets)
		r.secrets = reading.Fleets
		r.publish()
		r.logger.Info(what + " reloaded")
	case sidecars != r.sidecars.current:
		r.publish()
		r.logger.Info("the authorities of an egress reloaded")
	case frozenChanged:
		r.publish()
	}
	return filewatch.Scan{Paths: append(reading.Paths, frozen.Paths...), Unsettled: reading.Unsettled || frozen.Unsettled}
}

// republish takes in new roots of the built-in CA, or new certificates from ACME.
func (r *liveRules) republish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.publish()
}

func (r *liveRules) readFiles() certfiles.Reading {
	reading, egress := r.read(r.settings), r.sidecars.read(r.settings, time.Now())
	reading.Paths, reading.Unsettled = slices.Concat(reading.Paths, egress.Paths), reading.Unsettled || egress.Unsettled
	r.problems.Set(struct{}{}, slices.Concat(reading.Problems, egress.Problems))
	return reading
}

func (r *fileReader) read(s settings) certfiles.Reading {
	reading := r.traefik.readWith(&r.files, s.config.Gateways, time.Now())
	auth := r.authFiles.Read(s.fleets, time.Now())
	for i := range reading.Fleets {
		reading.Fleets[i].AuthFiles = auth.Fleets[i]
	}
	reading.Paths, reading.Unsettled = slices.Concat(reading.Paths, auth.Paths), reading.Unsettled || auth.Unsettled
	reading.Problems = slices.Concat(reading.Problems, auth.Problems)
	return reading
}

func (r *liveRules) publish() {
	hasKeys := func(s fleet.Secrets) bool { return len(s.Certificates) > 0 }
	if r.warnOfKeys && (r.settings.config.UsesACME() || slices.ContainsFunc(r.secrets, hasKeys)) {
		r.warnOfKeys = false
		r.logger.Warn("xDS is not authenticated or not encrypted: " +
			"under --insecure, whoever reaches its port or its traffic may read the gateways' private keys")
	}
	rules := r.settings.rules
	rules.CA, rules.Sidecars = r.ca.Option(), options.SidecarsOf(r.sidecars.current)
	rules.Gateways = r.gatewaysOf(r.settings, r.secrets)
	// settingsOf has checked all that the watcher does.
	if err := r.watcher.SetRules(r.withOverrides(rules)); err != nil {
		r.logger.Error("the rules were not applied", zap.Error(err))
	}
}

// gatewaysOf joins the fleets of some settings with their secrets, and with their certificates from ACME.
func (r *liveRules) gatewaysOf(s settings, secrets []fleet.Secrets) (gateways []options.Gateway) {
	for i, f := range s.fleets {
		gateways = append(gateways, options.GatewayOf(f, r.withACME(f, secrets[i])))
	}
	return gateways
}
