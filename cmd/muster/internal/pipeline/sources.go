package pipeline

import (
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
