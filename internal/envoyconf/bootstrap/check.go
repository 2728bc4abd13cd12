package bootstrap

import (
	"fmt"

	"github.com/muster/muster/catalog"
)

// Problems lists the values that [New] would refuse, those that another source overrides included.
func (c Catalog) Problems() (problems []catalog.Problem) {
	r := &resolver{layers: nodeLayers(c.Nodes)}
	for _, node := range c.Nodes {
		for _, key := range []string{SidecarImageKey, GatewayImageKey, ConcurrencyKey, LogLevelKey} {
			spelling, value := layer{values: node.Values}.find(key)
			if value == "" {
				continue
			}
			if err := r.checkMeta(key, value); err != nil {
				problems = append(problems, catalog.Problem{
					Subject: "node " + node.Node,
					Source:  node.Source,
					Cause:   fmt.Sprintf("meta %s: %v", spelling, err),
					Fix:     "correct or remove the key; a proxy that takes the setting from it cannot start",
				})
			}
		}
	}
	return problems
}

// checkMeta says why a value is not valid for a key of node meta, if it is not.
func (r *resolver) checkMeta(key, value string) (err error) {
	switch key {
	case ConcurrencyKey:
		_, err = parseConcurrency(value)
	case LogLevelKey:
		_, err = parseLogLevel(value)
	default:
		_, err = r.image(value)
	}
	return err
}

// CheckKeys returns the error that [New] would for these keys on any host, with raw JSON left out.
func CheckKeys(keys catalog.BootstrapKeys) error {
	_, err := New(Options{
		Identity: catalog.ProxyIdentity{ID: "any"},
		Servers:  []string{"unix://any"},
		HostIP:   "192.0.2.1",
		Catalog:  Catalog{Keys: &keys},
	})
	return err
}
