package config

import (
	"fmt"
	"regexp"
)

// HostName is a DNS name, with no scheme or port.
type HostName string

var hostName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\.?$`)

// UnmarshalText reads a name.
func (h *HostName) UnmarshalText(text []byte) error {
	if !hostName.Match(text) {
		return fmt.Errorf("%q is not a host name: want one like muster.internal, with no scheme, port or wildcard", text)
	}
	*h = HostName(text)
	return nil
}

// AdminNames are those that the admin API is known by.
func (c *Config) AdminNames() []string {
	names := []string{c.AdminAddr.Host}
	for _, name := range c.AdminHosts {
		names = append(names, string(name))
	}
	return names
}

func applyAdminHosts(c *Config, values []string) error {
	c.AdminHosts = make([]HostName, len(values))
	for i, value := range values {
		if err := c.AdminHosts[i].UnmarshalText([]byte(value)); err != nil {
			return err
		}
	}
	return nil
}
