package bootstrap

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
)

// Change is a setting that only a restart can apply. A value is empty for a key that is not set.
type Change struct {
	Setting string `json:"setting"`
	Old     string `json:"old"`
	New     string `json:"new"`
}

// Changes lists what would differ if the proxy were started again as it was, on today's catalog.
// What cannot be known from that catalog, or has become invalid, does not count.
func (r Record) Changes(now Catalog) (changes []Change) {
	f := r.fields
	if nodes, known := f.nodesRead(now.Nodes); known {
		again := &resolver{
			gateway:  f.Gateway,
			explicit: f.Explicit,
			layers:   append([]layer{{values: f.metaNow(now.Nodes)}, {values: f.MetaFile}}, nodeLayers(nodes)...),
			version:  f.EnvoyVersion,
		}
		launch, _, _ := again.resolve() // Invalid meta is reported as a problem of its node.
		changes = launchChanges(f.Launch, launch)
	}
	if f.Keys != nil && now.Keys != nil {
		changes = append(changes, keyChanges(f.Keys, describeKeys(*now.Keys, f.RawJSON))...)
	}
	return changes
}

// nodesRead returns the meta from the sources that the proxy read. It is known only if all of those are here, and one
// has the node.
func (f recordFields) nodesRead(all []NodeMeta) (nodes []NodeMeta, known bool) {
	nodes = slices.DeleteFunc(slices.Clone(all), func(n NodeMeta) bool { return !slices.Contains(f.Sources, n.kind()) })
	for _, kind := range f.Sources {
		if !slices.ContainsFunc(nodes, func(n NodeMeta) bool { return n.kind() == kind }) {
			return nil, false
		}
	}
	return nodes, len(f.Sources) == 0 || slices.ContainsFunc(nodes, func(n NodeMeta) bool { return n.Values != nil })
}

// metaNow is what --meta would be at a restart.
func (f recordFields) metaNow(nodes []NodeMeta) map[string]string {
	i := slices.IndexFunc(nodes, func(n NodeMeta) bool { return n.kind() == "nomad" && n.Values != nil })
	if !f.InAllocation || i < 0 {
		return f.Meta
	}
	meta := map[string]string{}
	for key := range f.Meta {
		_, meta[key] = findMeta(nodes[i].Values, key)
	}
	return meta
}

// Diff lists what would differ if the bootstrap were written again with these options. Where they
// leave out an explicit setting or the Envoy version, the record's stay. So does its meta, under
// theirs, unless they have a MetaFile.
func (r Record) Diff(options Options) ([]Change, error) {
	f := r.fields
	if options.MetaFile == nil {
		if len(f.Sources) > 0 && len(options.Catalog.Nodes) == 0 {
			return nil, errors.New("the bootstrap took node meta from a catalog: name that source, and for a gateway its node")
		}
		options.Meta, options.MetaFile = overlay(f.metaNow(options.Catalog.Nodes), options.Meta), f.MetaFile
	}
	options.Explicit = Launch{
		Image:       cmp.Or(options.Explicit.Image, f.Explicit.Image),
		Concurrency: cmp.Or(options.Explicit.Concurrency, f.Explicit.Concurrency),
		LogLevel:    cmp.Or(options.Explicit.LogLevel, f.Explicit.LogLevel),
	}
	options.EnvoyVersion = cmp.Or(options.EnvoyVersion, f.EnvoyVersion)
	options.AllowRawJSON = options.AllowRawJSON || f.RawJSON
	plan, err := New(options)
	if err != nil {
		return nil, err
	}
	changes := launchChanges(f.Launch, plan.Launch)
	if keys := options.Catalog.Keys; keys != nil {
		changes = append(changes, keyChanges(f.Keys, describeKeys(*keys, options.AllowRawJSON))...)
	}
	return changes, nil
}

// launchChanges compares launch settings. One that is zero afterwards is invalid, and does not count.
func launchChanges(before, after Launch) (changes []Change) {
	if after.Image != "" && after.Image != before.Image {
		changes = append(changes, Change{"image", shorten(before.Image), after.Image})
	}
	if after.Concurrency != 0 && after.Concurrency != before.Concurrency {
		changes = append(changes, Change{"concurrency", strconv.Itoa(int(before.Concurrency)), strconv.Itoa(int(after.Concurrency))})
	}
	if after.LogLevel != "" && after.LogLevel.canonical() != before.LogLevel.canonical() {
		changes = append(changes, Change{"log_level", string(before.LogLevel), string(after.LogLevel)})
	}
	return changes
}

// keyChanges compares two results of [describeKeys]. It looks only at the known keys, so that a record
// cannot make up settings.
func keyChanges(before, after map[string]string) (changes []Change) {
	names := []string{
		prometheusKey, statsBindKey, statsdKey, dogStatsdKey, statsTagsKey, flushKey,
		tracingKey, statsConfigKey, extraSinksKey, extraClustersKey, extraListenersKey,
	}
	slices.Sort(names)
	for _, name := range names {
		if before[name] != after[name] {
			changes = append(changes, Change{name, shorten(before[name]), shorten(after[name])})
		}
	}
	return changes
}
