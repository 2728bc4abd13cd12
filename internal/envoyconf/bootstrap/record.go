package bootstrap

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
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
type Record struct{ fields recordFields }

// recordFields is a record's JSON form. Running proxies hold it, so its keys do not change.
type recordFields struct {
	Launch Launch `json:"launch"`
	// Explicit repeats the settings that were explicit.
	Explicit     Launch `json:"explicit,omitzero"`
	Gateway      bool   `json:"gateway,omitempty"`
	EnvoyVersion string `json:"envoy_version,omitempty"`
	// Meta and MetaFile have only the keys that mattered. In Meta, one that was unset is "".
	Meta     map[string]string `json:"meta,omitempty"`
	MetaFile map[string]string `json:"meta_file,omitempty"`
	// InAllocation makes Meta stand for the meta of the Nomad node.
	InAllocation bool   `json:"in_allocation,omitempty"`
	Namespace    string `json:"namespace,omitempty"`
	Job          string `json:"job,omitempty"`
	// Sources are the kinds of source that were asked for the node's meta.
	Sources []string `json:"sources,omitempty"`
	// Keys is nil if the registration was not read.
	Keys    map[string]string `json:"keys,omitzero"`
	RawJSON bool              `json:"raw_json,omitempty"`
}

// newRecord writes the record of a proxy whose settings r has just resolved.
func newRecord(options Options, r *resolver, launch Launch) (string, error) {
	fields := recordFields{
		Launch:       launch,
		Explicit:     options.Explicit,
		Gateway:      r.gateway,
		EnvoyVersion: r.version,
		Meta:         map[string]string{},
		MetaFile:     map[string]string{},
		InAllocation: options.Identity.Allocation != "",
		Namespace:    options.NomadNamespace,
		Job:          options.NomadJob,
		RawJSON:      options.AllowRawJSON,
	}
	if fields.Explicit.Image != "" {
		fields.Explicit.Image = launch.Image
	}
	for _, key := range r.consulted {
		if hasKey(options.Meta, key) {
			_, fields.Meta[key] = findMeta(options.Meta, key)
		}
		if _, value := findMeta(options.MetaFile, key); value != "" {
			fields.MetaFile[key] = value
		}
	}
	for _, node := range options.Catalog.Nodes {
		fields.Sources = append(fields.Sources, node.kind())
	}
	fields.Sources = slices.Compact(fields.Sources)
	if options.Catalog.Keys != nil {
		fields.Keys = describeKeys(*options.Catalog.Keys, options.AllowRawJSON)
	}
	text, err := json.Marshal(fields)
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
	if err := json.Unmarshal([]byte(text), &record.fields); err != nil {
		return Record{}, fmt.Errorf("the record of launch settings cannot be read: %w", err)
	}
	return record, nil
}

// NomadNamespace is that of the proxy's allocation, if the proxy knew it.
func (r Record) NomadNamespace() string { return shorten(r.fields.Namespace) }

// NomadJob is the ID of that allocation's job, if the proxy knew it.
func (r Record) NomadJob() string { return shorten(r.fields.Job) }

// Unapplied lists the keys that the proxy lacks because it started without reading its registration.
func (r Record) Unapplied(keys catalog.BootstrapKeys) []string {
	if r.fields.Keys != nil {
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
