package growth

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/muster/muster/catalog"
)

// The server is told what to change by signal, which adds next to nothing to its CPU time.
const (
	changeEndpoint = syscall.SIGUSR1
	changeRoute    = syscall.SIGUSR2
)

// size is that of a catalog. Instances and Routes are for each service.
type size struct{ Services, Instances, Routes int }

// source makes up a catalog whose instances are all on one port.
type source struct {
	size
	Port int
}

func host(service, route int) string { return fmt.Sprintf("svc-%d-%d.test", service, route) }

func instanceIP(instance int) string { return fmt.Sprintf("127.0.0.%d", instance+1) }

func (source) Name() string { return "bench" }

// service has its tags on every instance, as in Consul and Nomad.
func (s source) service(number int) catalog.Service {
	service := catalog.Service{Name: catalog.ServiceName{Name: fmt.Sprint("svc-", number)}}
	for i := range s.Instances {
		instance := catalog.Instance{
			ID:      fmt.Sprintf("svc-%d-%d", number, i),
			Node:    catalog.Node{Name: fmt.Sprint("node-", i), Address: instanceIP(i)},
			Address: catalog.Address{Host: instanceIP(i), Port: uint16(s.Port)},
		}
		for route := range s.Routes {
			instance.Tags = append(instance.Tags, fmt.Sprintf("muster.route.r%d.host=%s", route, host(number, route)))
		}
		service.Instances = append(service.Instances, instance)
	}
	return service
}

func (s source) Watch(ctx context.Context, sink catalog.Sink) {
	orders := make(chan os.Signal, 1)
	signal.Notify(orders, changeEndpoint, changeRoute)
	services := make([]catalog.Service, s.Services)
	for number := range services {
		services[number] = s.service(number)
	}
	sink.Update(catalog.Update{Complete: true, Services: slices.Clone(services)})
	for count := 0; ; count++ {
		service := &services[count%len(services)]
		select {
		case <-ctx.Done():
			return
		case order := <-orders:
			if service.Instances = slices.Clone(service.Instances); order == changeEndpoint {
				service.Instances[count%s.Instances].Address.Port++
			} else {
				moveFirstRoute(service.Instances, fmt.Sprintf("moved-%d.test", count))
			}
			sink.Update(catalog.Update{Services: []catalog.Service{*service}})
		}
	}
}

func moveFirstRoute(instances []catalog.Instance, host string) {
	tags := slices.Clone(instances[0].Tags)
	tags[0] = "muster.route.r0.host=" + host
	for i := range instances {
		instances[i].Tags = tags
	}
}
