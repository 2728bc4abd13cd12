package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials/certfiles"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/problem"
)

// This file keeps the configuration that a freeze began with. Reloads go on meanwhile, and the watcher is given both.

// savedConfig is what a restart needs to hold the same configuration. Its fields are matched by name.
type savedConfig struct {
	// ID is that of the freeze.
	ID string
	// Text is the configuration file's, if there is one.
	Text []byte
	// Traefik has the files of Traefik's provider, by fleet.
	Traefik map[string]fleet.TraefikFiles
	// Narrowed has, oldest first, the later versions that narrowed access.
	Narrowed []configVersion
}

// frozenConfig is the configuration that a freeze began with. The certificates and users that it names are still followed.
type frozenConfig struct {
	savedConfig
	settings settings
	reader   fileReader
	secrets  []fleet.Secrets
	// live is the version that the files have now.
	live configVersion
}

func (r *liveRules) frozenFile() statefile.File[savedConfig] {
	return statefile.File[savedConfig]{Path: filepath.Join(r.stateDir, "frozen-config.state"), Version: 1}
}

// UseLoader gives the server what it needs to save its configuration file during a freeze, and to read that again after a
// restart. It must come before Serve.
func (s *Server) UseLoader(loader *config.Loader) {
	if !loader.ReadsFile() {
		return
	}
	s.rules.settings.text = loader.FirstText()
	s.rules.parse = func(text []byte) (settings, error) {
		c, err := loader.Reload(text)
		if err != nil {
			return settings{}, err
		}
		return settingsOf(c, s.running)
	}
}

// useOverrides takes in the overrides that are in force.
func (r *liveRules) useOverrides(active []override.Override) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.overrides = active
	wanted := override.State{Active: active}.Frozen()
	if r.frozen != nil && (wanted == nil || wanted.ID != r.frozen.ID) {
		r.thaw()
	}
	if wanted != nil && r.frozen == nil {
		r.freeze(wanted.ID)
	}
	r.configureACME()
	r.publish()
}

// dropEndedFreeze deletes what was saved of a freeze that ended while the server was stopped.
func (r *liveRules) dropEndedFreeze() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.frozen == nil {
		r.thaw()
	}
}

func (r *liveRules) thaw() {
	r.frozen = nil
	r.freezeProblems.Set(struct{}{}, nil)
	if r.stateDir == "" {
		return
	}
	if err := os.Remove(r.frozenFile().Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.logger.Warn("the frozen configuration cannot be deleted", zap.Error(err))
	}
}

// freeze takes up the saved configuration of a freeze, or else saves the present one.
func (r *liveRules) freeze(id string) {
	r.frozen = &frozenConfig{savedConfig: savedConfig{ID: id, Text: r.settings.text, Traefik: r.traefikByFleet()}, settings: r.settings}
	if r.stateDir != "" {
		r.reportOnFreeze(r.restoreOrSave(r.frozen))
	}
	r.scanFrozenFiles()
	r.reportOnFreeze(r.replayNarrowings())
}

// traefikByFleet returns what Traefik's files have now.
func (r *liveRules) traefikByFleet() map[string]fleet.TraefikFiles {
	all := map[string]fleet.TraefikFiles{}
	for i, each := range r.settings.fleets {
		all[each.Name] = r.secrets[i].Traefik
	}
	return all
}

// reportOnFreeze warns of an error, if there is one, until the freeze ends.
func (r *liveRules) reportOnFreeze(err error) {
	if err != nil {
		r.freezeProblems.Set(struct{}{}, []catalog.Problem{problem.Warning(catalog.Subject{Kind: "freeze"}, "overrides", err.Error(),
			"check that the configuration file is the one to hold; this ends with the freeze")})
	}
}

func (r *liveRules) restoreOrSave(f *frozenConfig) error {
	saved, err := r.frozenFile().Load()
	if err == nil && saved != nil && saved.ID == f.ID {
		var restored settings
		if restored, err = r.settingsOfSaved(saved.Text); err == nil {
			f.savedConfig, f.settings = *saved, restored
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("the configuration of this start is held, since the frozen one cannot be used: %w", err)
	}
	return r.saveFrozen()
}

// settingsOfSaved parses a saved configuration file. A server that has none, or had none, keeps its present settings.
func (r *liveRules) settingsOfSaved(text []byte) (settings, error) {
	if r.parse == nil || text == nil {
		return r.settings, nil
	}
	return r.parse(text)
}

func (r *liveRules) saveFrozen() error {
	bare := r.frozen.savedConfig
	bare.Traefik = eachWithoutPrivateKeys(bare.Traefik)
	if _, err := r.frozenFile().Save(&bare); err != nil {
		return fmt.Errorf("a restart may hold another configuration, since this one cannot be saved: %w", err)
	}
	return nil
}

// scanFrozenFiles reads the files that the frozen configuration names, and reports whether any has changed.
func (r *liveRules) scanFrozenFiles() (scan filewatch.Scan, changed bool) {
	f := r.frozen
	if f == nil {
		return scan, false
	}
	reading := f.reader.readEarlier(f.settings, f.Traefik)
	changed, f.secrets = !reflect.DeepEqual(f.secrets, reading.Fleets), reading.Fleets
	return reading.Scan, changed
}

// readEarlier reads the files that an earlier configuration names, with Traefik's own as they then were.
func (r *fileReader) readEarlier(s settings, traefik map[string]fleet.TraefikFiles) certfiles.Reading {
	reading := r.read(s)
	for i, each := range s.fleets {
		reading.Fleets[i].Traefik = withLiveContent(traefik[each.Name], reading.Fleets[i].Traefik)
	}
	return reading
}

// withOverrides adds the overrides to the live rules. During a freeze it puts the frozen keys in place of those that are not about access.
func (r *liveRules) withOverrides(live watch.Rules) watch.Rules {
	state := override.State{Active: r.overrides}
	if r.frozen == nil {
		live.Overrides = options.OverridesOf(state, options.Frozen{})
		return live
	}
	rules := r.frozen.settings.rules
	rules.AllowLoopback = live.AllowLoopback && rules.AllowLoopback
	if !live.PlaintextMesh {
		rules.PlaintextMesh, rules.DefaultPolicy = false, live.DefaultPolicy
	}
	if !reflect.DeepEqual(rules.Pools, live.Pools) {
		state.Waiting = append(state.Waiting, override.Waiting{Subject: "configuration", Change: "pools are changed"})
	}
	others := r.settings.rules
	others.Pools = rules.Pools
	if !reflect.DeepEqual(rules, others) {
		state.Waiting = append(state.Waiting, override.Waiting{Subject: "configuration", Change: "keys on addresses, HTTP or the mesh are changed"})
	}
	rules.Gateways, rules.CA, rules.Sidecars = live.Gateways, live.CA, live.Sidecars
	rules.Overrides = options.OverridesOf(state, options.Frozen{Gateways: r.frozenGateways(), Version: r.liveVersion(), Keep: r.keepVersions})
	return rules
}

func (r *liveRules) frozenGateways() []options.Gateway {
	return r.gatewaysOf(r.frozen.settings, r.frozen.secrets)
}

// configureACME tells the manager, if there is one yet, of the live fleets and of those that only a freeze keeps.
func (r *liveRules) configureACME() {
	manager := r.acme.Load()
	if manager == nil {
		return
	}
	gateways, fleets := slices.Clip(r.settings.config.Gateways), slices.Clip(r.settings.fleets)
	if r.frozen != nil {
		for i, f := range r.frozen.settings.fleets {
			if !slices.ContainsFunc(fleets, func(live *fleet.Fleet) bool { return live.Name == f.Name }) {
				gateways, fleets = append(gateways, r.frozen.settings.config.Gateways[i]), append(fleets, f)
			}
		}
	}
	manager.Configure(gateways, fleets)
}
