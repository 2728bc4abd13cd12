package config

import (
	"encoding"

	"github.com/muster/muster/internal/model/routing"
)

// HTTP changes which requests every proxy takes. A gateway's listener can add to it.
type HTTP struct {
	Strict   []routing.Strictness `yaml:"strict"`
	Upgrades []routing.Upgrade    `yaml:"upgrades"`
}

// Options are the keys in the form that translation takes.
func (h HTTP) Options() routing.HTTPOptions { return routing.NewHTTPOptions(h.Strict, h.Upgrades) }

var httpSettings = []setting{
	{"http-strict", Rules, many, "proxies refuse these kinds of request: a list of `KIND`, from http10, custom_methods, escaped_slashes, underscores, large_headers, upgrades and idle_streams",
		parsedList(func(c *Config) *[]routing.Strictness { return &c.HTTP.Strict })},
	{"http-upgrade", Rules, many, "proxies also pass on upgrades to these protocols: a list of `NAME`",
		parsedList(func(c *Config) *[]routing.Upgrade { return &c.HTTP.Upgrades })},
}

func parsedList[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](field func(*Config) *[]T) applyFunc {
	return func(c *Config, values []string) error {
		list := make([]T, len(values))
		for i, value := range values {
			if err := P(&list[i]).UnmarshalText([]byte(value)); err != nil {
				return err
			}
		}
		*field(c) = list
		return nil
	}
}
