package server

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials/certfiles"
	"github.com/muster/muster/cmd/muster/internal/traefikfile"
	"github.com/muster/muster/internal/model/fleet"
)

// traefikFiles has what is known of each fleet's file provider. The zero value is ready.
type traefikFiles map[traefikKey]*traefikfile.Memory

// traefikKey is a fleet and its file or folder.
type traefikKey struct{ fleet, path string }

// readWith reads Traefik's files, and then all certificates, which include those that the files name.
func (t *traefikFiles) readWith(certificates *certfiles.Memory, gateways []config.Gateway, now time.Time) certfiles.Reading {
	memories, gateways := traefikFiles{}, slices.Clone(gateways)
	var readings []traefikfile.Reading
	for i, g := range gateways {
		key := traefikKey{g.Name, g.Traefik.File}
		memories[key] = cmp.Or((*t)[key], &traefikfile.Memory{})
		own := memories[key].Read(g, now)
		// The configuration's first certificate stays the default.
		own.InlineDefault = own.InlineDefault && len(g.Certificates) == 0
		gateways[i].Certificates, readings = slices.Concat(g.Certificates, own.Certificates), append(readings, own)
	}
	*t = memories
	all := certificates.Read(gateways, now)
	for i, own := range readings {
		secrets := &all.Fleets[i]
		if own.InlineDefault {
			secrets.Certificates = slices.Concat(own.Inline, secrets.Certificates)
		} else {
			secrets.Certificates = append(secrets.Certificates, own.Inline...)
		}
		secrets.Traefik = own.Files
		all.Problems, all.Paths = append(all.Problems, own.Problems...), append(all.Paths, own.Paths...)
		all.Unsettled = all.Unsettled || own.Unsettled
	}
	return all
}

// checkTraefikFiles fails if a fleet's file provider has no good content, now or from before. A server must not go on without
// it, since it would take those routes from the gateways that still have them.
func (r *liveRules) checkTraefikFiles(c *config.Config) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range c.Gateways {
		if r.traefik[traefikKey{g.Name, g.Traefik.File}].IsGood() {
			continue
		}
		if err := new(traefikfile.Memory).Read(g, time.Now()).Err; err != nil {
			return fmt.Errorf("gateway %s: traefik.file: %w", g.Name, err)
		}
	}
	return nil
}

// scanTraefikFiles is [liveRules.scanFiles], if any fleet has a file provider.
func (r *liveRules) scanTraefikFiles() {
	if slices.ContainsFunc(r.fleets(), func(f *fleet.Fleet) bool { return f.Tags.Traefik.File != "" }) {
		r.scanFiles()
	}
}

// changedFiles names, for the log, the files that differ between two readings of the same fleets.
func changedFiles(before, after []fleet.Secrets) string {
	if slices.EqualFunc(before, after, func(a, b fleet.Secrets) bool { return reflect.DeepEqual(a.Traefik, b.Traefik) }) {
		return "users, keys or certificates"
	}
	return "Traefik's files"
}
