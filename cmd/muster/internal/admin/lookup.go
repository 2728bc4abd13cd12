package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	consulapi "github.com/hashicorp/consul/api"
	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/netaddr"
)

const (
	lookupTimeout = 10 * time.Second
	// readyTimeout is how long a hung replica can delay a question that another can answer.
	readyTimeout = time.Second
)

// LookUp returns the addresses of a service in the catalog "nomad" or "consul", which it reaches as that catalog's own
// command line would. It includes unhealthy instances, since a replica in trouble is the one to ask.
func LookUp(ctx context.Context, source, service string) ([]netaddr.Address, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	lookUp := lookUpInNomad
	if source == "consul" {
		lookUp = lookUpInConsul
	}
	addresses, err := lookUp(ctx, service)
	if err == nil && len(addresses) == 0 {
		err = errors.New("the catalog has no instance of that service, or none that the token may see")
	}
	slices.SortFunc(addresses, func(a, b netaddr.Address) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(addresses), err
}

// lookUpInNomad takes NAME or NAMESPACE/NAME. It ignores NOMAD_NAMESPACE, which may name a namespace in which others can register
// that name, and so be sent the admin token.
func lookUpInNomad(ctx context.Context, service string) (addresses []netaddr.Address, _ error) {
	client, err := nomadapi.NewClient(nomadapi.DefaultConfig())
	if err != nil {
		return nil, err
	}
	name := catalog.ParseServiceName(service, catalog.DefaultNamespace)
	instances, _, err := client.Services().Get(name.Name, (&nomadapi.QueryOptions{Namespace: name.Namespace}).WithContext(ctx))
	for _, each := range instances {
		addresses = appendDialable(addresses, each.Address, each.Port)
	}
	return addresses, err
}

func lookUpInConsul(ctx context.Context, service string) (addresses []netaddr.Address, _ error) {
	client, err := consulapi.NewClient(consulapi.DefaultConfig())
	if err != nil {
		return nil, err
	}
	instances, _, err := client.Catalog().Service(service, "", new(consulapi.QueryOptions).WithContext(ctx))
	for _, each := range instances {
		addresses = appendDialable(addresses, cmp.Or(each.ServiceAddress, each.Address), each.ServicePort)
	}
	return addresses, err
}

// appendDialable adds a registered address, unless it is incomplete or one that no registration may have Muster dial.
func appendDialable(addresses []netaddr.Address, host string, port int) []netaddr.Address {
	address := netaddr.Address{Host: host, Port: uint16(port)} //nolint:gosec // It is compared below.
	ip, _ := address.IP()
	if port == 0 || int(address.Port) != port || ip.Addr().IsUnspecified() || netaddr.IsLinkLocalOrMetadata(ip.Addr()) {
		return addresses
	}
	return append(addresses, address)
}

// FirstReady returns a client of the first replica that is ready. If none is, it returns one of the first, whose answers
// will say why.
func FirstReady(ctx context.Context, addresses []netaddr.Address, tokenFile string) *Client {
	if len(addresses) > 1 {
		ctx, cancel := context.WithTimeout(ctx, readyTimeout)
		defer cancel()
		for _, answer := range OnEach(ctx, addresses, tokenFile, (*Client).isReady) {
			if answer.Value {
				return NewClient(answer.Address, tokenFile)
			}
		}
	}
	return NewClient(addresses[0], tokenFile)
}

func (c *Client) isReady(ctx context.Context) (bool, error) {
	// The client's transport dials its own address, and this path is served under any host.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/readyz", nil)
	if err != nil {
		return false, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return false, err
	}
	return response.StatusCode == http.StatusOK, response.Body.Close()
}
