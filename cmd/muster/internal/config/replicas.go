package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/muster/muster/internal/netaddr"
)

const listPrefix = "file:"

// ErrListOnlyForRun refuses --xds-addr file:PATH where nothing would follow the file.
var ErrListOnlyForRun = Usagef("--xds-addr file:PATH is only for muster run, which follows the file while Envoy runs: here, give the addresses themselves")

func applyXDSAddrs(c *Config, values []string) (err error) {
	if !slices.ContainsFunc(values, func(value string) bool { return strings.HasPrefix(value, listPrefix) }) {
		c.XDSAddrs, err = parseAddresses(values)
		return err
	}
	c.XDSList = strings.TrimPrefix(strings.TrimPrefix(values[0], listPrefix), "//")
	if len(values) > 1 || c.XDSList == "" {
		return errors.New("want one file:PATH, and no other address beside it")
	}
	return nil
}

func applyAdminAddrs(c *Config, values []string) error {
	addresses, err := parseAddresses(values)
	if err != nil {
		return err
	}
	c.AdminAddr = addresses[0]
	for _, address := range addresses {
		if !slices.Contains(c.AdminAddrs(), address) {
			c.OtherAdminAddrs = append(c.OtherAdminAddrs, address)
		}
	}
	return nil
}

// AdminAddrs has the admin API of each replica, of which AdminAddr is the first.
func (c *Config) AdminAddrs() []netaddr.Address {
	return append([]netaddr.Address{c.AdminAddr}, c.OtherAdminAddrs...)
}

func parseAddresses(values []string) ([]netaddr.Address, error) {
	addresses := make([]netaddr.Address, len(values))
	for i, value := range values {
		if err := addresses[i].UnmarshalText([]byte(value)); err != nil {
			return nil, err
		}
	}
	return addresses, nil
}

// checkListeners refuses the forms that only a client can use.
func (c *Config) checkListeners() error {
	switch {
	case c.XDSList != "":
		return ErrListOnlyForRun
	case len(c.OtherAdminAddrs) > 0:
		return Usagef("--admin-addr: a server has one admin address, and only its clients take a list")
	}
	return nil
}
