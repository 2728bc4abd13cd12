package bootstrap

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
)

const (
	longestRecord = 16 << 10
	longestValue  = 512
)

// Record is how a proxy was started, as its bootstrap says. Beside the settings it has those of
// their inputs that a restart would meet again, so that the precedence can be applied anew.
// Running proxies hold its JSON, so the keys do not change.
type Record struct {
	Launch Launch `json:"launch"`
	// Explicit repeats the settings that were explicit.
	Explicit     Launch `json:"explicit,omitzero"`
	Gateway      bool   `json:"gateway,omitempty"`
	EnvoyVersion string `json:"envoy_version,omitempty"`
	// Meta and MetaFile have only the keys that mattered. In Meta, one that was unset is "".
	Meta     map[string]string `json:"meta,omitempty"`
	MetaFile map[string]string `json:"meta_file,omitempty"`
	// InAllocation makes Meta stand for the meta of the Nomad node.
	InAllocation bool `json:"in_allocation,omitempty"`
	// NomadNamespace and NomadJob are those of the allocation, if the proxy knew them.
	NomadNamespace string `json:"namespace,omitempty"`
	NomadJob       string `json:"job,omitempty"`
	// Sources are the kinds of source that were asked for the node's meta.
	Sources []string `json:"sources,omitempty"`
	// Keys is nil if the registration was not read.
	Keys    map[string]string `json:"keys,omitzero"`
	RawJSON bool              `json:"raw_json,omitempty"`
	// SoleServer is the proxy's xDS address, if it has only one and that is an IP. It may be a load balancer's.
	SoleServer netip.AddrPort `json:"sole_xds_addr,omitzero"`
	// Verifier says that muster run checks passwords for the proxy.
	Verifier bool `json:"verifier,omitempty"`
	// Metrics is where Prometheus can scrape it. An unspecified IP stands for the one that it connects from.
	Metrics netip.AddrPort `json:"metrics,omitzero"`
}

// newRecord writes the record of a proxy whose settings r has just resolved.
func newRecord(options Options, r *resolver, launch Launch) (string, error) {
	record := Record{
		Launch:         launch,
		Explicit:       options.Explicit,
		Gateway:        r.gateway,
		EnvoyVersion:   r.version,
		Meta:           map[string]string{},
		MetaFile:       map[string]string{},
		InAllocation:   options.Identity.Allocation != "",
		NomadNamespace: options.NomadNamespace,
		NomadJob:       options.NomadJob,
		RawJSON:        options.AllowRawJSON,
		SoleServer:     options.SoleServer,
		Verifier:       options.VerifierSocket != "",
	}
	record.Metrics, _ = options.metricsTarget() // The bootstrap has been built, so there is no error.
	if record.Explicit.Image != "" {
		record.Explicit.Image = launch.Image
	}
	for _, key := range r.consulted {
		if hasKey(options.Meta, key) {
			_, record.Meta[key] = findMeta(options.Meta, key)
		}
		if _, value := findMeta(options.MetaFile, key); value != "" {
			record.MetaFile[key] = value
		}
	}
	for _, node := range options.Catalog.Nodes {
		record.Sources = append(record.Sources, node.kind())
	}
	record.Sources = slices.Compact(record.Sources)
	if options.Catalog.Keys != nil {
		record.Keys = describeKeys(*options.Catalog.Keys, options.AllowRawJSON)
	}
	text, err := json.Marshal(record)
	return string(text), err
}

// ReadRecord reads the text that a bootstrap put in its node's metadata. Anyone who can connect
// may have written it.
func ReadRecord(text string) (Record, error) {
	var record Record
	if text == "" {
		return record, errors.New("there is no record of launch settings: Muster did not write this bootstrap")
	}
	if len(text) > longestRecord {
		return record, fmt.Errorf("the record of launch settings is longer than %d bytes", longestRecord)
	}
	if err := json.Unmarshal([]byte(text), &record); err != nil {
		return Record{}, fmt.Errorf("the record of launch settings cannot be read: %w", err)
	}
	record.NomadNamespace, record.NomadJob = shorten(record.NomadNamespace), shorten(record.NomadJob)
	return record, nil
}

// Unapplied lists the keys that the proxy lacks because it started without reading its registration.
func (r Record) Unapplied(keys catalog.BootstrapKeys) []string {
	if r.Keys != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(describeKeys(keys, true)))
}

// describeKeys gives the keys that are set, by name. Raw JSON may hold credentials, so it is hashed.
func describeKeys(keys catalog.BootstrapKeys, withRaw bool) map[string]string {
	tags := slices.Clone(keys.StatsTags)
	for i, tag := range tags {
		if strings.ContainsAny(tag, `,"`) {
			tags[i] = strconv.Quote(tag)
		}
	}
	described := map[string]string{
		prometheusKey: keys.PrometheusBindAddress,
		statsBindKey:  keys.StatsBindAddress,
		statsdKey:     keys.StatsdURL,
		dogStatsdKey:  keys.DogStatsdURL,
		statsTagsKey:  shorten(strings.Join(tags, ",")),
		statsNamesKey: keys.StatsNames,
		flushKey:      keys.StatsFlushInterval,
	}
	if withRaw {
		for _, key := range rawKeys(keys) {
			described[key.name] = hash(key.text)
		}
	}
	maps.DeleteFunc(described, func(_, value string) bool { return value == "" })
	return described
}

func hash(text string) string {
	digest := sha256.Sum256([]byte(text))
	return fmt.Sprintf("sha256:%x", digest[:8])
}

// shorten bounds a value, and keeps different ones different.
func shorten(text string) string {
	if len(text) <= longestValue {
		return text
	}
	tail := "... " + hash(text)
	return strings.ToValidUTF8(text[:longestValue-len(tail)], "") + tail
}

// Change is a setting that only a restart can apply. A value is empty for a key that is not set.
type Change struct {
	Setting string `json:"setting"`
	Old     string `json:"old"`
	New     string `json:"new"`
}

// Changes lists what would differ if the proxy were started again as it was, on today's catalog.
// What cannot be known from that catalog, or has become invalid, does not count.
func (r Record) Changes(now Catalog) (changes []Change) {
	if nodes, known := r.nodesRead(now.Nodes); known {
		again := &resolver{
			gateway:  r.Gateway,
			explicit: r.Explicit,
			layers:   append([]layer{{values: r.metaNow(now.Nodes)}, {values: r.MetaFile}}, nodeLayers(nodes)...),
			version:  r.EnvoyVersion,
		}
		launch, _, _ := again.resolve() // Invalid meta is reported as a problem of its node.
		changes = launchChanges(r.Launch, launch)
	}
	if r.Keys != nil && now.Keys != nil {
		changes = append(changes, keyChanges(r.Keys, describeKeys(*now.Keys, r.RawJSON))...)
	}
	return changes
}

// nodesRead returns the meta from the sources that the proxy read. It is known only if all of those are here, and one
// has the node.
func (r Record) nodesRead(all []NodeMeta) (nodes []NodeMeta, known bool) {
	nodes = slices.DeleteFunc(slices.Clone(all), func(n NodeMeta) bool { return !slices.Contains(r.Sources, n.kind()) })
	for _, kind := range r.Sources {
		if !slices.ContainsFunc(nodes, func(n NodeMeta) bool { return n.kind() == kind }) {
			return nil, false
		}
	}
	return nodes, len(r.Sources) == 0 || slices.ContainsFunc(nodes, func(n NodeMeta) bool { return n.Values != nil })
}

// metaNow is what --meta would be at a restart.
func (r Record) metaNow(nodes []NodeMeta) map[string]string {
	i := slices.IndexFunc(nodes, func(n NodeMeta) bool { return n.kind() == "nomad" && n.Values != nil })
	if !r.InAllocation || i < 0 {
		return r.Meta
	}
	meta := map[string]string{}
	for key := range r.Meta {
		_, meta[key] = findMeta(nodes[i].Values, key)
		// The task fills an image's placeholders from the same node.
		for _, match := range metaPlaceholder.FindAllStringSubmatch(meta[key], -1) {
			_, meta[match[1]] = findMeta(nodes[i].Values, match[1])
		}
	}
	return meta
}

// Diff lists what would differ if the bootstrap were written again with these options. Where they
// leave out an explicit setting or the Envoy version, the record's stay. So does its meta, under
// theirs, unless they have a MetaFile.
func (r Record) Diff(options Options) ([]Change, error) {
	if options.MetaFile == nil {
		if len(r.Sources) > 0 && len(options.Catalog.Nodes) == 0 {
			return nil, errors.New("the bootstrap took node meta from a catalog: name that source, and for a gateway its node")
		}
		options.Meta, options.MetaFile = overlay(r.metaNow(options.Catalog.Nodes), options.Meta), r.MetaFile
	}
	options.Explicit = Launch{
		Image:       cmp.Or(options.Explicit.Image, r.Explicit.Image),
		Concurrency: cmp.Or(options.Explicit.Concurrency, r.Explicit.Concurrency),
		LogLevel:    cmp.Or(options.Explicit.LogLevel, r.Explicit.LogLevel),
	}
	options.EnvoyVersion = cmp.Or(options.EnvoyVersion, r.EnvoyVersion)
	options.AllowRawJSON = options.AllowRawJSON || r.RawJSON
	plan, err := New(options)
	if err != nil {
		return nil, err
	}
	changes := launchChanges(r.Launch, plan.Launch)
	if keys := options.Catalog.Keys; keys != nil {
		changes = append(changes, keyChanges(r.Keys, describeKeys(*keys, options.AllowRawJSON))...)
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
		prometheusKey, statsBindKey, statsdKey, dogStatsdKey, statsTagsKey, statsNamesKey, flushKey,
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
