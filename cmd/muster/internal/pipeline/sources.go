package pipeline

import (
	"context"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/file"
	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/cmd/muster/internal/config"
)

// sourcesOf puts files first, so that an operator's file overrides what anyone can register.
func sourcesOf(c *config.Config) (sources []catalog.Source, err error) {
	for _, path := range c.Files {
		options := file.Options{Path: path}
		if len(c.Files) > 1 {
			options.Name = "file:" + path
		}
		source, err := file.New(options)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	if c.Consul.Address != "" {
		source, err := consul.New(consulOptions(c.Consul))
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	if c.Nomad.Address != "" {
		source, err := nomad.New(nomadOptions(c.Nomad))
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	return sources, nil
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
