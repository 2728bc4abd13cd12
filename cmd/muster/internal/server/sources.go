package server

import (
	"context"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/file"
	"github.com/muster/muster/catalog/marathon"
	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/cmd/muster/internal/config"
)

// sourcePlan is a source that a configuration asks for, before any file is read for it.
type sourcePlan struct {
	name string
	open func() (catalog.Source, error)
}

// planSources puts files first, so that an operator's file overrides what anyone can register.
func planSources(c *config.Config) (plans []sourcePlan) {
	add := func(wanted bool, name string, open func() (catalog.Source, error)) {
		if wanted {
			plans = append(plans, sourcePlan{name, open})
		}
	}
	for _, path := range c.Files {
		name := fileSourceName(c, path)
		add(true, name, func() (catalog.Source, error) { return file.New(file.Options{Path: path, Name: name}) })
	}
	add(c.Consul.Address != "" && !c.Consul.KVOnly, "consul", func() (catalog.Source, error) { return consul.New(consulOptions(c.Consul)) })
	add(c.Nomad.Address != "", "nomad", func() (catalog.Source, error) { return nomad.New(nomadOptions(c.Nomad)) })
	add(len(c.Marathon.URLs) > 0, "marathon", func() (catalog.Source, error) { return openMarathon(c) })
	add(c.Marathon.KVPrefix != "", "marathon-kv", func() (catalog.Source, error) { return openMarathonKV(c) })
	return plans
}

func fileSourceName(c *config.Config, path string) string {
	if len(c.Files) == 1 {
		return "file"
	}
	return config.FileSourcePrefix + path
}

func checkSources(c *config.Config) error {
	switch {
	case c.Marathon.KVPrefix != "" && c.Consul.Address == "":
		return config.Usagef("--marathon-kv (marathon.kv_prefix) needs the Consul that holds the tree: pass --consul ADDR")
	case c.Consul.KVOnly && c.Marathon.KVPrefix == "":
		return config.Usagef("--consul-kv-only (consul.kv_only) leaves nothing to read from Consul: pass --marathon-kv PREFIX")
	}
	return nil
}

func sourcesOf(c *config.Config) (sources []catalog.Source, err error) {
	for _, plan := range planSources(c) {
		source, err := plan.open()
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	return sources, nil
}

func openMarathon(c *config.Config) (catalog.Source, error) {
	m := c.Marathon
	password, err := m.Password()
	if err != nil {
		return nil, err
	}
	return marathon.New(marathon.Options{
		URLs:           m.URLs,
		Username:       m.Username,
		Password:       password,
		TokenFile:      m.TokenFile,
		CAFile:         m.CAFile,
		CertFile:       m.CertFile,
		KeyFile:        m.KeyFile,
		DialTimeout:    m.DialTimeout,
		KeepAlive:      m.KeepAlive,
		RequestTimeout: m.RequestTimeout,
		PollInterval:   m.PollInterval,
		ForceHost:      c.AddressMode == catalog.AddressHost,
	})
}

func openMarathonKV(c *config.Config) (catalog.Source, error) {
	store, err := consul.NewKV(consulOptions(c.Consul))
	if err != nil {
		return nil, err
	}
	return marathon.NewKV(store, c.Marathon.KVPrefix)
}

// EnvoyVersion returns the explicit version, else Consul's newest, else "".
func EnvoyVersion(ctx context.Context, c *config.Config) string {
	version := c.Envoy.Version
	if version == "" && c.Consul.Address != "" {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		// A token that may read the catalog need not be allowed to read the agent.
		if newest, err := consul.EnvoyVersion(ctx, consulOptions(c.Consul)); err != nil || version.UnmarshalText([]byte(newest)) != nil {
			return ""
		}
	}
	return string(version)
}

func consulOptions(c config.Consul) consul.Options {
	return consul.Options{
		Address:       c.Address,
		Datacenter:    c.Datacenter,
		TokenFile:     c.TokenFile,
		CAFile:        c.CAFile,
		CertFile:      c.CertFile,
		KeyFile:       c.KeyFile,
		TLSServerName: c.TLSServerName,
	}
}

func nomadOptions(c config.Nomad) nomad.Options {
	return nomad.Options{
		Address:          c.Address,
		Region:           c.Region,
		Namespaces:       c.Namespaces,
		TokenFile:        c.TokenFile,
		CAFile:           c.CAFile,
		CertFile:         c.CertFile,
		KeyFile:          c.KeyFile,
		TLSServerName:    c.TLSServerName,
		KeepDisconnected: c.KeepDisconnected,
		ChecksPerSecond:  c.ChecksPerSecond,
	}
}
