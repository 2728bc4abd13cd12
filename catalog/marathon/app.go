package marathon

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
)

// catalogApp describes the app and all its ports, for the dialects that read other tools' labels.
func (d *draft) catalogApp() *catalog.App {
	app := &catalog.App{ID: d.app.ID, Further: d.idSuffix != ""}
	for _, p := range d.ports {
		app.Ports = append(app.Ports, catalog.AppPort{
			Name: p.name, UDP: !p.tcp, Check: d.app.checkOf(p.index),
			ServicePort: portNumber(cmp.Or(p.servicePort, d.app.listedPort(p.index))),
		})
	}
	return app
}

// listedPort returns a mapping's service port from where older versions keep it, or 0.
func (a *wireApp) listedPort(index int) int {
	switch {
	case index < len(a.PortDefinitions):
		return a.PortDefinitions[index].Port
	case index < len(a.Ports):
		return a.Ports[index]
	}
	return 0
}

// checkOf returns the first network health check that may be meant for the port with this index.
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

// ips lists the task's IPs. It ends before the first entry that is no IP, so that each keeps its index.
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

// addressOfOtherPorts returns the wanted pair with port 0, if an instance of an app's own service has any
// port on that network. One that lacks its own port is kept by it, since other tools' labels reach all ports
// through that service.
func (d *draft) addressOfOtherPorts(instance *catalog.Instance, wantsHost bool) *catalog.Address {
	if d.idSuffix != "" || d.labelErr != nil {
		return nil
	}
	onHost := d.usesHost(wantsHost)
	for _, named := range instance.NamedPorts {
		switch {
		case onHost && named.Host.Port != 0 && named.Host.Host != "":
			return &catalog.Address{Host: named.Host.Host}
		case !onHost && named.DriverPort != 0 && d.ipIndex < len(instance.DriverIPs):
			return &catalog.Address{Host: instance.DriverIPs[d.ipIndex]}
		}
	}
	return nil
}
