package credentials

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/ca"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/problem"
)

// CA is the built-in authority, as a [mesh.Issuer] that follows its folder. With no folder it does nothing.
type CA struct {
	folder   ca.Folder
	logger   *zap.Logger
	problems *problem.Log[struct{}]
	inUse    atomic.Pointer[ca.Authority]
	leafTTL  atomic.Int64
}

// NewCA reads the certificates in a folder. It reads no key, which only a server needs.
func NewCA(folder ca.Folder, logger *zap.Logger) (*CA, error) {
	c := &CA{folder: folder, logger: logger, problems: problem.NewLog[struct{}](logger)}
	if folder.Path == "" {
		return c, nil
	}
	authority, err := folder.Inspect(time.Now())
	if err != nil {
		return nil, fmt.Errorf("built-in CA: %w", err)
	}
	c.inUse.Store(authority)
	c.report(nil)
	return c, nil
}

// Option returns the authority as it is now, for a watcher's rules.
func (c *CA) Option() options.CA {
	if c.folder.Path == "" {
		return options.CA{}
	}
	return options.CAOf(c.inUse.Load().Trust, c)
}

// SetLeafTTL sets how long further leaves last.
func (c *CA) SetLeafTTL(ttl time.Duration) { c.leafTTL.Store(int64(ttl)) }

// Issue signs a leaf. It needs no token: the server has decided who may have the identity.
func (c *CA) Issue(_ context.Context, id mesh.Identity, _ string) (mesh.Leaf, error) {
	return c.inUse.Load().Sign(id, time.Now(), time.Duration(c.leafTTL.Load()))
}

// Problems lists what is wrong with the folder, and an expiry that is near.
func (c *CA) Problems() []catalog.Problem { return c.problems.All() }

// Open takes the files, key included, into use, or else nothing of them. It calls changed if the roots have changed.
func (c *CA) Open(changed func()) error {
	if c.folder.Path == "" {
		return nil
	}
	next, err := c.folder.Open(time.Now())
	if err != nil {
		return err
	}
	before := c.inUse.Load().Trust
	if next.Trust.Domain != before.Domain {
		return fmt.Errorf("the trust domain has changed from %s to %s, which takes a restart", before.Domain, next.Trust.Domain)
	}
	c.inUse.Store(next)
	if next.Trust != before {
		c.logger.Info("built-in CA reloaded", zap.Bool("new_signing_root", next.Trust.Active != before.Active))
		changed()
	}
	return nil
}

// Run opens the files again after each edit, until ctx ends.
func (c *CA) Run(ctx context.Context, changed func()) {
	if c.folder.Path == "" {
		return
	}
	var failingSince time.Time
	filewatch.Follow(ctx, filewatch.PollInterval, func() filewatch.Scan {
		err := c.Open(changed)
		if err == nil {
			failingSince = time.Time{}
		} else if failingSince.IsZero() {
			failingSince = time.Now()
		}
		// A key and its certificate cannot be replaced in one step.
		unsettled := time.Since(failingSince) < filewatch.AbsenceGrace || errors.Is(err, filewatch.ErrBeingWritten)
		if !unsettled {
			c.report(err)
		}
		return filewatch.Scan{Paths: append(c.folder.Paths(), c.folder.Path), Unsettled: unsettled}
	})
}

// report brings the problems up to date, given the outcome of the last reading.
func (c *CA) report(err error) {
	var problems []catalog.Problem
	add := func(severity catalog.Severity, cause, fix string) {
		problems = append(problems, catalog.Problem{Subject: "built-in CA", Source: "config", Cause: cause, Fix: fix, Severity: severity})
	}
	if err != nil {
		// It is an error, since the edit may have been meant to withdraw a root.
		add(catalog.SeverityError, err.Error(), "correct the files; until then their last good content stays in use")
	}
	if expiry, near := c.inUse.Load().Expiry(time.Now()); near {
		severity := catalog.SeverityWarning
		if time.Now().After(expiry) {
			severity = catalog.SeverityError
		}
		add(severity, "its certificate, and every leaf with it, ends at "+expiry.UTC().Format(time.RFC3339),
			"replace the signer, or begin a rotation with muster ca add")
	}
	c.problems.Set(struct{}{}, problems)
}
