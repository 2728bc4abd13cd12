package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// ReloadOptions are what [Server.FollowConfig] needs.
type ReloadOptions struct {
	Loader *config.Loader
	// Started is what the loader gave at the start.
	Started *config.Config
	// Hangups each have the file loaded, whether or not it has changed.
	Hangups <-chan os.Signal
	// Level is that of the server's logger.
	Level zap.AtomicLevel
}

// reloader applies the versions of a configuration file, one at a time.
type reloader struct {
	ReloadOptions
	server *Server

	mu   sync.Mutex
	file filewatch.File
	// last is what the file last gave, or nil if that was refused.
	last *config.Config
	// hungUp says that a hangup has yet to be answered in the log.
	hungUp bool
}

// FollowConfig applies each new version of the configuration file until ctx ends.
func (s *Server) FollowConfig(ctx context.Context, options ReloadOptions) {
	onHangup := func() { s.logger.Warn("there is no configuration file to reload") }
	// A pipe gives its content once, and opening it again might block.
	if info, err := os.Stat(options.Loader.Path()); options.Loader.ReadsFile() && (err != nil || info.Mode().IsRegular()) {
		r := &reloader{ReloadOptions: options, server: s, last: options.Started}
		s.reloader.Store(r)
		onHangup = r.force
		var following sync.WaitGroup
		defer following.Wait()
		following.Go(func() { filewatch.Follow(ctx, filewatch.PollInterval, r.scan) })
	}
	for {
		select {
		case <-options.Hangups:
			onHangup()
		case <-ctx.Done():
			return
		}
	}
}

// reloadIfChanged lets the watcher take in an edit of the configuration file, or of Traefik's files, along with one of a catalog file.
func (s *Server) reloadIfChanged() {
	if r := s.reloader.Load(); r != nil {
		r.scan()
		s.rules.scanTraefikFiles()
	}
}

// force has the file loaded as if it were new.
func (r *reloader) force() {
	r.mu.Lock()
	r.file, r.hungUp = filewatch.File{}, true
	r.mu.Unlock()
	r.scan()
}

// scan applies the file if it has changed.
func (r *reloader) scan() filewatch.Scan {
	r.mu.Lock()
	defer r.mu.Unlock()
	path := r.Loader.Path()
	changed, unsettled := r.file.Refresh(path, time.Now(), filewatch.WriterPatience)
	if changed {
		next, problems := r.reload()
		r.server.reloadProblems.Set(struct{}{}, problems)
		if next != nil && (r.hungUp || !reflect.DeepEqual(next, r.last)) {
			r.server.logger.Info("configuration reloaded", zap.String("file", path))
			r.server.journal.Note("config", "the configuration was reloaded")
		} else if next == nil && r.hungUp {
			r.server.logger.Warn("configuration not reloaded; muster status says why", zap.String("file", path))
		}
		r.last, r.hungUp = next, false
	}
	return filewatch.Scan{Paths: []string{path}, Unsettled: unsettled}
}

// reload applies the file's content and returns it. If it returns nil, it has applied none of it.
func (r *reloader) reload() (*config.Config, []catalog.Problem) {
	report := func(severity catalog.Severity, cause, fix string) []catalog.Problem {
		return []catalog.Problem{{Subject: "configuration", Source: "config", Severity: severity, Cause: cause, Fix: fix}}
	}
	const meanwhile = "; until then the last good configuration stays in use"
	next, err := r.load()
	if err != nil {
		return nil, report(catalog.SeverityError, err.Error(), "correct the file"+meanwhile)
	}
	if err := r.server.use(next, r.file.Data); err != nil {
		return nil, report(catalog.SeverityError, "with the sources that the server was started with: "+err.Error(), "restart the server"+meanwhile)
	}
	r.Level.SetLevel(zapcore.Level(next.Verbosity))
	keys, severity := config.NeedRestart(r.Started, next)
	if len(keys) == 0 {
		return next, nil
	}
	cause := fmt.Sprintf("%s: a change to %s needs a restart", r.Loader.Path(), strings.Join(keys, ", "))
	return next, report(severity, cause, "restart the server, or undo that change; the rest of the file is in use")
}

// load parses the file's content. It refuses what the server could not start with.
func (r *reloader) load() (*config.Config, error) {
	if r.file.Err != nil {
		return nil, r.file.Err
	}
	c, err := r.Loader.Reload(r.file.Data)
	if err != nil {
		return nil, err
	}
	if !c.HasSource() {
		return nil, errors.New("no source is left to read")
	}
	return c, errors.Join(credentials.CheckExposure(c), Check(c), r.server.rules.checkTraefikFiles(c))
}

// use applies all of a configuration that can change while the server runs, or returns an error and applies none.
func (s *Server) use(c *config.Config, text []byte) error {
	next, err := settingsOf(c, s.running)
	if err != nil {
		return err
	}
	// A new source is read only after a restart, and may be meant to take over what the edit takes away.
	if !slices.Equal(c.Files, s.running.Files) || !reflect.DeepEqual(c.SourceAddresses(), s.running.SourceAddresses()) ||
		!slices.Equal(c.SourceNames(), s.running.SourceNames()) {
		if lost := lostRouting(s.rules.fleets(), next.fleets); lost != "" {
			return fmt.Errorf("%s would be gone before a restart brings in the new sources", lost)
		}
	}
	if err := s.checkStore(c); err != nil {
		return err
	}
	if err := s.credentials.Reload(c); err != nil {
		return err
	}
	next.text = text
	s.rules.use(next)
	return nil
}

// lostRouting names a fleet, a dialect or a route that an edit takes away, or returns "". A route that
// matches other requests or leads elsewhere counts as taken away, and one with other steps does not.
func lostRouting(before, after []*fleet.Fleet) string {
	for _, old := range before {
		i := slices.IndexFunc(after, func(f *fleet.Fleet) bool { return f.Name == old.Name })
		if i < 0 {
			return "gateway " + old.Name
		}
		had, has := routingOf(old), routingOf(after[i])
		for _, name := range slices.Sorted(maps.Keys(had)) {
			if now, found := has[name]; !found || !reflect.DeepEqual(had[name], now) {
				return name + " of gateway " + old.Name
			}
		}
	}
	return ""
}

// routeEnds are which requests a route takes, and where it sends them.
type routeEnds struct {
	rule routing.Rule
	to   []routing.Destination
}

// routingOf returns the dialects and the routes of a fleet, by their names in a message.
func routingOf(f *fleet.Fleet) map[string]routeEnds {
	all := map[string]routeEnds{}
	for _, dialect := range f.Tags.Dialects {
		all["dialect "+string(dialect)] = routeEnds{}
	}
	for _, route := range f.Routes {
		all["route "+route.Name] = routeEnds{route.Rule, route.To}
	}
	for _, route := range f.TCPRoutes {
		all["route "+route.Name] = routeEnds{route.Rule, route.To}
	}
	return all
}
