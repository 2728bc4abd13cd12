package address

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
)

func TestChoose(t *testing.T) {
	node := catalog.Node{Address: "10.0.0.1", TaggedAddresses: map[string]string{"wan": "192.0.2.1"}}
	at := func(host string) catalog.Instance {
		return catalog.Instance{Node: node, Address: catalog.Address{Host: host, Port: 80}}
	}
	overlay := at("172.17.0.2")
	overlay.Driver = new(overlay.Address)
	mapped := overlay
	mapped.Host = &catalog.Address{Port: 31000}
	withWAN := at("10.0.0.2")
	withWAN.TaggedAddresses = map[string]catalog.Address{"wan": {Host: "192.0.2.2", Port: 443}}
	const host, driver = catalog.AddressHost, catalog.AddressDriver

	for name, test := range map[string]struct {
		instance   catalog.Instance
		preference Preference
		demand     Demand
		want       string
	}{
		"own address":       {instance: at("10.0.0.2"), want: "10.0.0.2:80 registered address"},
		"node's address":    {instance: at(""), want: "10.0.0.1:80 node address"},
		"IPv6":              {instance: at("[FD00:0::5]"), want: "[fd00::5]:80 registered address"},
		"IPv4 in IPv6":      {instance: at("::ffff:10.0.0.2"), want: "10.0.0.2:80 registered address"},
		"name":              {instance: at(" db.test "), want: "db.test:80 registered address"},
		"no address":        {want: "neither it nor its node has an address"},
		"port in address":   {instance: at("db.test:80"), want: `address "db.test:80" is neither an IP nor a host name`},
		"mistyped IP":       {instance: at("10.0.0.256"), want: `address "10.0.0.256" is neither an IP nor a host name`},
		"auto":              {instance: mapped, want: "172.17.0.2:80 driver address"},
		"another port":      {instance: mapped, demand: Demand{Port: Port{Number: 81}}, want: "172.17.0.2:81 driver address, port from muster.port"},
		"host preferred":    {mapped, Preference{Mode: host}, Demand{}, "10.0.0.1:31000 node address"},
		"preference yields": {overlay, Preference{Mode: host}, Demand{}, "172.17.0.2:80 driver address"},
		"demand wins":       {mapped, Preference{Mode: host}, Demand{Mode: driver}, "172.17.0.2:80 driver address"},
		"auto demanded":     {mapped, Preference{Mode: host}, Demand{Mode: catalog.AddressAuto}, "172.17.0.2:80 driver address"},
		"no host port":      {instance: overlay, demand: Demand{Mode: host}, want: "muster.address_mode=host, but no host port is known for it"},
		"host port by tag":  {instance: overlay, demand: Demand{Mode: host, Port: Port{Number: 81}}, want: "10.0.0.1:81 node address, port from muster.port"},
		"no driver pair":    {instance: at(""), demand: Demand{Mode: driver}, want: "muster.address_mode=driver, but it has no driver address"},
		"driver inferred":   {instance: at("172.17.0.2"), demand: Demand{Mode: driver}, want: "172.17.0.2:80 registered address"},
		"tagged":            {withWAN, Preference{Tagged: "wan"}, Demand{}, "192.0.2.2:443 tagged address wan"},
		"node's tagged":     {at(""), Preference{Tagged: "wan"}, Demand{}, "192.0.2.1:80 node's tagged address wan"},
		"container's port":  {at("172.17.0.2"), Preference{Tagged: "wan"}, Demand{}, "172.17.0.2:80 registered address"},
		"unknown tag":       {withWAN, Preference{Tagged: "vpn"}, Demand{}, "10.0.0.2:80 registered address"},
	} {
		choice, err := Choose(&test.instance, test.preference, test.demand)
		got := choice.String() + " " + choice.Reason
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestIsHostName(t *testing.T) {
	for host, want := range map[string]bool{
		"db": true, "DB-1.test.": true, "_svc.3com.test": true,
		"": false, "a..test": false, "a b": false, "café.test": false, "10.1": false,
		strings.Repeat("a", 64): false, strings.Repeat("a.", 127) + "a": false,
	} {
		if IsHostName(host) != want {
			t.Errorf("IsHostName(%q) is not %t", host, want)
		}
	}
}

func TestPolicy(t *testing.T) {
	reserved := []netip.AddrPort{netip.MustParseAddrPort("10.0.0.1:18000"), netip.MustParseAddrPort("0.0.0.0:18001")}
	strict, lenient := Policy{Reserved: reserved}, Policy{Reserved: reserved, AllowLoopback: true}
	// Each refusal is for a peer, then for a peer where loopback is allowed and for a sidecar's own app.
	for text, want := range map[string][2]string{
		"10.0.0.1:80":        {},
		"[fd00::5]:80":       {},
		"10.0.0.2:18000":     {},
		"127.0.9.2:80":       {"loopback", ""},
		"[::1]:80":           {"loopback", ""},
		"127.0.0.2:18001":    {"loopback", "own ports"},
		"10.0.0.1:18000":     {"own ports", "own ports"},
		"169.254.7.7:80":     {"link-local", "link-local"},
		"[fe80::7]:80":       {"link-local", "link-local"},
		"100.100.100.200:80": {"metadata", "metadata"},
		"[fd00:ec2::254]:80": {"metadata", "metadata"},
		"100.100.100.201:80": {},
		"0.0.0.0:80":         {"one host", "one host"},
		"[::]:80":            {"one host", "one host"},
		"233.252.0.1:80":     {"one host", "one host"},
	} {
		target := netip.MustParseAddrPort(text)
		for i, err := range []error{strict.Check(target), lenient.Check(target), strict.CheckApp(target)} {
			refusal := want[min(i, 1)]
			if (err != nil) != (refusal != "") || err != nil && !strings.Contains(err.Error(), refusal) {
				t.Errorf("%s, check %d: got %v, want refusal %q", text, i, err, refusal)
			}
		}
	}
}
