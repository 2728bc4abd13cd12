package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/muster/muster/catalog"
)

const (
	readTimeout  = 10 * time.Second
	maxInventory = 32 << 20
)

// inventory is a [catalog.Source] for a URL that lists each service's servers:
//
//	{"api": [{"host": "10.0.0.1", "port": 9000, "tags": ["muster.host=api.test"]}]}
type inventory struct {
	url      string
	interval time.Duration
}

type server struct {
	Host string   `json:"host"`
	Port uint16   `json:"port"`
	Tags []string `json:"tags"`
}

func (inventory) Name() string { return "inventory" }

// Watch reports everything each time. The watcher works out what has changed.
func (i inventory) Watch(ctx context.Context, sink catalog.Sink) {
	for {
		switch services, err := i.read(ctx); {
		case ctx.Err() != nil:
			return
		case err != nil:
			// The last list stays in use. An empty update would remove every service.
			sink.Fail(err)
		default:
			sink.Update(catalog.Update{Complete: true, Services: services})
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(i.interval):
		}
	}
}

func (i inventory) read(ctx context.Context) (services []catalog.Service, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, i.url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the inventory answers %s", response.Status)
	}
	var listed map[string][]server
	if err := json.NewDecoder(io.LimitReader(response.Body, maxInventory)).Decode(&listed); err != nil {
		return nil, fmt.Errorf("the inventory cannot be read: %w", err)
	}
	for name, servers := range listed {
		service := catalog.Service{Name: catalog.ParseServiceName(name, catalog.DefaultNamespace)}
		for _, s := range servers {
			address := catalog.Address{Host: s.Host, Port: s.Port}
			service.Instances = append(service.Instances, catalog.Instance{ID: address.String(), Address: address, Tags: s.Tags})
		}
		services = append(services, service)
	}
	return services, nil
}
