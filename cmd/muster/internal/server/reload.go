package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/files/filewatch"
)

// Reloading is what [Pipeline.FollowConfig] needs.
type Reloading struct {
	Loader *config.Loader
	// Started is what the loader gave at the start.
	Started *config.Config
	// Demands each have the file loaded, whether or not it has changed.
	Demands <-chan os.Signal
	// Level is that of the pipeline's logger.
	Level zap.AtomicLevel
}

// FollowConfig applies each new version of the configuration file until ctx ends.
func (p *Pipeline) FollowConfig(ctx context.Context, r Reloading) {
	// A pipe gives its content once, and opening it again might block.
	if info, err := os.Stat(r.Loader.Path()); !r.Loader.ReadsFile() || err == nil && !info.Mode().IsRegular() {
		for awaitDemand(ctx, r.Demands) {
			p.logger.Warn("there is no configuration file to reload")
		}
		return
	}
	last, demanded := r.Started, false
	// A demand starts the following afresh, whose first report comes whatever the file holds.
	for ; ctx.Err() == nil; demanded = true {
		following, stop := context.WithCancel(ctx)
		var follower sync.WaitGroup
		follower.Go(func() {
			filewatch.FollowFile(following, r.Loader.Path(), func(data []byte, err error) {
				next := p.reload(r, data, err)
				if next != nil && (demanded || !reflect.DeepEqual(next, last)) {
					p.logger.Info("configuration reloaded", zap.String("file", r.Loader.Path()))
					p.journal.Note("config", "the configuration was reloaded")
				} else if next == nil && demanded {
					p.logger.Warn("configuration not reloaded; muster status says why", zap.String("file", r.Loader.Path()))
				}
				last, demanded = next, false
			})
		})
		awaitDemand(ctx, r.Demands)
		stop()
		follower.Wait()
	}
}

func awaitDemand(ctx context.Context, demands <-chan os.Signal) bool {
	select {
	case <-demands:
		return true
	case <-ctx.Done():
		return false
	}
}

// reload applies what was read from the file, or else none of it and returns nil.
func (p *Pipeline) reload(r Reloading, data []byte, err error) (next *config.Config) {
	var problems []catalog.Problem
	report := func(cause, fix string) {
		problems = append(problems, catalog.Problem{Subject: "configuration", Source: "config", Cause: cause, Fix: fix})
	}
	defer func() { p.configProblems.Set(struct{}{}, problems) }()
	if err == nil {
		next, err = r.Loader.Reload(data)
	}
	if err == nil {
		err = checkStartable(next)
	}
	if err != nil {
		report(err.Error(), "correct the file; until then the last good configuration stays in use")
		return nil
	}
	live, err := settingsOf(next, p.running)
	if err == nil {
		err = p.use(live)
	}
	if err != nil {
		report("with the sources that the server was started with: "+err.Error(), "restart the server; until then the last good configuration stays in use")
		return nil
	}
	r.Level.SetLevel(zapcore.Level(next.Verbosity))
	if keys, severity := config.NeedRestart(r.Started, next); len(keys) > 0 {
		problems = append(problems, catalog.Problem{
			Subject: "configuration", Source: "config", Severity: severity,
			Cause: fmt.Sprintf("%s: a change to %s needs a restart", r.Loader.Path(), strings.Join(keys, ", ")),
			Fix:   "restart the server, or undo that change; the rest of the file is in use",
		})
	}
	return next
}

// checkStartable keeps a server from running on a file that it could not start with.
func checkStartable(c *config.Config) error {
	if !c.HasSource() {
		return errors.New("no source is left to read")
	}
	return errors.Join(CheckExposure(c), Check(c))
}
