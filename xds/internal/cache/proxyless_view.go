package cache

import (
	"slices"

	"github.com/muster/muster/xds/internal/translate/proxyless"
)

func (t *tables) proxylessView(client Client) *View {
	return t.encode(proxyless.Plan(client.listenerNames(), t.catalog), 0, nil)
}

func (t *tables) proxylessStaleness(client Client, _ *View) staleness {
	return staleness{routing: slices.ContainsFunc(client.listenerNames(), func(listener string) bool {
		return t.staleReasons.Get(proxyless.Service(listener)) != 0
	})}
}
