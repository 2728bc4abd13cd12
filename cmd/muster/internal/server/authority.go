package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/ca"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/sealed"
	"github.com/muster/muster/internal/wiring"
)

// builtInCA is a [mesh.Issuer] that follows its files. The watcher's rules pass through it, since
// they hold its trust. With no folder it only passes them on.
type builtInCA struct {
	folder   ca.Folder
	logger   *zap.Logger
	problems *problem.Log[struct{}]
	watcher  *watch.Watcher

	mu       sync.Mutex
	settings settings
	inUse    *ca.Authority
}

// inspectCA reads no key, which only a server needs.
func inspectCA(folder ca.Folder, logger *zap.Logger) (b *builtInCA, err error) {
	b = &builtInCA{folder: folder, logger: logger, problems: problem.NewLog[struct{}](logger), inUse: &ca.Authority{}}
	if folder.Path == "" {
		return b, nil
	}
	if b.inUse, err = folder.Inspect(time.Now()); err != nil {
		return nil, fmt.Errorf("built-in CA: %w", err)
	}
	b.report(nil)
	return b, nil
}

// Issue needs no token: the server has decided who may have the identity.
func (b *builtInCA) Issue(_ context.Context, id mesh.Identity, _ string) (mesh.Leaf, error) {
	b.mu.Lock()
	authority, ttl := b.inUse, b.settings.leafTTL
	b.mu.Unlock()
	return authority.Sign(id, time.Now(), ttl)
}

func (b *builtInCA) use(next settings) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.settings = next
	return b.publish()
}

func (b *builtInCA) publish() error {
	own := wiring.Rules{Fleets: b.settings.fleets, Mesh: mesh.Settings{BuiltIn: b.inUse.Trust, Default: b.settings.policy, HTTP: b.settings.http}}
	return b.watcher.SetRules(sealed.With(b.settings.rules, own))
}

// open takes the files, key included, into use; or else nothing of them.
func (b *builtInCA) open() error {
	if b.folder.Path == "" {
		return nil
	}
	next, err := b.folder.Open(time.Now())
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.inUse.Trust
	if next.Trust.Domain != before.Domain {
		return fmt.Errorf("the trust domain has changed from %s to %s, which takes a restart", before.Domain, next.Trust.Domain)
	}
	if b.inUse = next; next.Trust == before {
		return nil
	}
	b.logger.Info("built-in CA reloaded", zap.Bool("new_signing_root", next.Trust.Active != before.Active))
	return b.publish()
}

// follow applies each change of the files until ctx ends.
func (b *builtInCA) follow(ctx context.Context) {
	if b.folder.Path == "" {
		return
	}
	var failingSince time.Time
	filewatch.Follow(ctx, filewatch.PollInterval, func() filewatch.Scan {
		err := b.open()
		if err == nil {
			failingSince = time.Time{}
		} else if failingSince.IsZero() {
			failingSince = time.Now()
		}
		// A key and its certificate cannot be replaced in one step.
		unsettled := time.Since(failingSince) < filewatch.AbsenceGrace || errors.Is(err, filewatch.ErrBeingWritten)
		if !unsettled {
			b.report(err)
		}
		return filewatch.Scan{Paths: append(b.folder.Paths(), b.folder.Path), Unsettled: unsettled}
	})
}

func (b *builtInCA) report(err error) {
	b.mu.Lock()
	expiry, near := b.inUse.Expiry(time.Now())
	b.mu.Unlock()
	var problems []catalog.Problem
	add := func(severity catalog.Severity, cause, fix string) {
		problems = append(problems, catalog.Problem{Subject: "built-in CA", Source: "config", Cause: cause, Fix: fix, Severity: severity})
	}
	if err != nil {
		// The edit may have been meant to withdraw a root.
		add(catalog.SeverityError, err.Error(), "correct the files; until then their last good content stays in use")
	}
	if near {
		severity := catalog.SeverityWarning
		if time.Now().After(expiry) {
			severity = catalog.SeverityError
		}
		add(severity, "its certificate, and every leaf with it, ends at "+expiry.UTC().Format(time.RFC3339), "replace the signer, or begin a rotation with muster ca add")
	}
	b.problems.Set(struct{}{}, problems)
}
