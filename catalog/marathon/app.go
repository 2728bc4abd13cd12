package marathon

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
)

func (d *draft) catalogApp() *catalog.App {
	app := &catalog.App{ID: d.app.ID, Further: d.idSuffix != ""}
	for _, p := range d.ports {
		app.Ports = append(app.Ports, catalog.AppPort{
			Name: p.name, ServicePort: portNumber(cmp.Or(p.servicePort, d.app.listedPort(p.index))), UDP: !p.tcp, Check: d.app.checkOf(p.index),
		})
	}
	return app
}

// listedPort is where older versions keep the service port of a mapping.
func (a *wireApp) listedPort(index int) int {
	switch {
	case index < len(a.PortDefinitions):
		return a.PortDefinitions[index].Port
	case index < len(a.Ports):
		return a.Ports[index]
	}
	return 0
}

func (a *wireApp) checkOf(index int) catalog.AppCheck {
	for _, check := range slices.Concat(a.HealthChecks, a.silentChecks) {
		if check.Protocol != "COMMAND" && (check.Port != 0 || check.PortIndex == index) {
			return catalog.AppCheck{
				Protocol: cmp.Or(check.Protocol, "HTTP"), Path: check.Path,
				Interval: time.Duration(check.Interval) * time.Second, Timeout: time.Duration(check.Timeout) * time.Second,
			}
		}
	}
	return catalog.AppCheck{}
}

// ips ends before the first entry that is no IP, so that each keeps its index.
func (t *wireTask) ips() (ips []string) {
	for _, entry := range t.IPAddresses {
		ip, ok := address.ParseIP(entry.IPAddress)
		if !ok {
			break
		}
		ips = append(ips, ip.String())
	}
	return ips
}

// keepForOtherPorts gives an instance that lacks its own port the wanted pair with port 0, if it has
// another port on that network. Other tools' labels reach all ports through the app's own service.
func (d *draft) keepForOtherPorts(instance *catalog.Instance, wantsHost bool) bool {
	if d.idSuffix != "" || d.mistake != nil {
		return false
	}
	onHost := d.mode != containerNetwork || wantsHost
	for _, named := range instance.NamedPorts {
		switch {
		case onHost && named.Host.Port != 0 && named.Host.Host != "":
			instance.Host = &catalog.Address{Host: named.Host.Host}
			instance.Address = *instance.Host
			return true
		case !onHost && named.DriverPort != 0 && d.ipIndex < len(instance.DriverIPs):
			instance.Driver = &catalog.Address{Host: instance.DriverIPs[d.ipIndex]}
			instance.Address = *instance.Driver
			return true
		}
	}
	return false
}
