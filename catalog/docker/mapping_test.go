package docker

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote/remotetest"
	"github.com/muster/muster/internal/model/fleet"
)

const (
	routed     = "muster.host=web.test "
	enabled    = "traefik.enable=true "
	ofShop     = "com.docker.compose.project=shop com.docker.compose.service=web "
	serverPort = "traefik.http.services.s.loadbalancer.server.port="
	onBridge   = "bridge=172.17.0.2"
	onSeveral  = "shop_proxy=172.20.0.2 front=172.19.0.2 back=172.18.0.2"
)

// inContainer is a Muster that runs in musterContainer.
var (
	musterContainer = container{name: "muster", networks: "shop_proxy=172.20.0.9"}
	inContainer     = process{ips: []netip.Addr{netip.MustParseAddr("172.20.0.9")}}
)

type mappingCase struct {
	// container is named web, and exposes port 80, unless it says otherwise. The ports "none" are none.
	container
	others []container
	// engine is a HOST:PORT, or empty for a Unix socket.
	engine, network, host string
	hidesNetworks         bool
	self                  process
	prefer                catalog.AddressMode
	want, problem         string
}

func runMappingCases(t *testing.T, cases map[string]mappingCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.name, c.ports = cmp.Or(c.name, "web"), strings.TrimPrefix(cmp.Or(c.ports, "80/tcp"), "none")
				engine, network := newFakeEngine(append(c.others, c.container)...), remotetest.Network{}
				if c.hidesNetworks {
					engine.setFault("/networks", remotetest.Refuse(http.StatusForbidden, ""))
				}
				network.Serve(t, cmp.Or(c.engine, localSocket), engine)
				options := Options{Address: cmp.Or(c.engine, localEngine), Network: c.network}
				if c.host != "" {
					options.Hosts = map[string]string{options.Address: c.host}
				}
				newObserver(t, c.prefer, fleet.Tags{}).watch(open(t, network, options, c.self)).expect(c.want, c.problem)
			})
		})
	}
}

func TestAContainersAddressAndPortAreAPair(t *testing.T) {
	const published = "80/tcp>:::8001>0.0.0.0:8000 90/tcp>10.0.0.5:9000 91/tcp 92/tcp>127.0.0.1:9200 93/udp>0.0.0.0:9300"
	web := func(labels string) container { return container{labels: labels, networks: onBridge, ports: published} }
	host := catalog.AddressHost
	runMappingCases(t, map[string]mappingCase{
		"the driver pair by default": {container: web(routed), want: "web=[172.17.0.2:80]"},
		"the lowest TCP port":        {container: container{networks: onBridge, ports: "53/udp 443/tcp 1000/tcp"}, want: "web=[172.17.0.2:443]"},
		"a port that is not exposed": {container: container{labels: routed + "muster.port=7", networks: onBridge, ports: "none"}, want: "web=[172.17.0.2:7]"},
		"Traefik's port label alone": {container: container{labels: enabled + serverPort + "7", networks: onBridge, ports: "none"}, want: "@s=[172.17.0.2:7]"},
		"no port":                    {container: container{labels: routed, networks: onBridge, ports: "none"}, want: "web=[]", problem: "no exposed port"},
		"a port on macvlan":          {container: container{labels: routed, networks: "lan=10.1.0.2", ports: "none", exposed: "7/tcp"}, want: "web=[10.1.0.2:7]"},
		"a port on the host":         {container: container{labels: enabled, mode: "host", ports: "none", exposed: "7/tcp"}, want: "@web=[127.0.0.1:7]"},
		"but not unasked":            {container: container{labels: "traefik.http.middlewares.m.compress=true traefik.enable=false", mode: "host", ports: "none", exposed: "7/tcp"}, want: "web=[]"},
		"IPv6 alone":                 {container: container{networks: "front=fd00::2"}, want: "web=[[fd00::2]:80]"},
		"no network":                 {container: container{labels: routed + "muster.port=22", mode: "none"}, want: "web=[]", problem: "on no network"},
		"only a published port":      {container: container{ports: "80/tcp>:8000"}, want: "web=[127.0.0.1:8000]"},
		"the address policy":         {container: container{labels: routed, networks: "lan=169.254.0.9"}, want: "web=[]", problem: "address refused"},

		"the host pair if preferred":  {container: web(routed), prefer: host, want: "web=[127.0.0.1:8000]"},
		"a label's port is mapped":    {container: web(enabled + serverPort + "90"), prefer: host, want: "@s=[10.0.0.5:9000]"},
		"a preference falls back":     {container: web(enabled + serverPort + "91"), prefer: host, want: "@s=[172.17.0.2:91]"},
		"a demand does not":           {container: web("muster.address_mode=host muster.port=91"), want: "web=[]", problem: "port 91 is not published"},
		"a host's number is no port":  {container: web("muster.address_mode=host muster.port=8000"), want: "web=[]", problem: "port 8000 is not published"},
		"nor with nothing published":  {container: container{labels: "muster.address_mode=host muster.port=22", networks: onBridge, ports: "none"}, want: "web=[]", problem: "port 22 is not published"},
		"a UDP binding is not TCP's":  {container: web("muster.address_mode=host muster.port=93"), want: "web=[]", problem: "port 93 is not published"},
		"the host's network":          {container: container{labels: "muster.port=7", mode: "host", networks: "host=", ports: "none"}, want: "web=[127.0.0.1:7]"},
		"the same, from a container":  {container: container{labels: "muster.port=7", mode: "host", ports: "none"}, others: []container{musterContainer}, self: inContainer, want: "web=[172.20.0.1:7]"},
		"another container's network": {container: container{labels: "muster.port=7", mode: "container:0123456789abvpn", ports: "none"}, others: []container{{name: "vpn", networks: onBridge}}, want: "web=[172.17.0.2:7]"},
		"whose owner has ended":       {container: container{labels: "muster.port=7", mode: "container:vpn", ports: "none"}, want: "web=[]", problem: "is not running"},

		"UDP: the lowest of its own": {container: web(enabled + "traefik.udp.routers.r.entrypoints=dns"), want: "@udp.web=[172.17.0.2:93]"},
		"UDP: its published port":    {container: web(enabled + "traefik.udp.services.s.loadbalancer.server.port=93"), engine: engineA, want: "@udp.s=[192.0.2.1:9300]"},
		"UDP: by Muster's labels":    {container: web("muster.udp_listener=dns"), engine: engineA, want: "web=[192.0.2.1:9300]"},
		"UDP: not TCP's binding":     {container: web("muster.udp_listener=dns muster.port=80"), engine: engineA, want: "web=[]", problem: "UDP port 80 is not published"},

		"remote: the published port":        {container: web(routed), engine: engineA, want: "web=[192.0.2.1:8000]"},
		"remote: whatever is preferred":     {container: web(routed), engine: engineA, prefer: catalog.AddressDriver, want: "web=[192.0.2.1:8000]"},
		"remote: or demanded":               {container: web("muster.address_mode=driver"), engine: engineA, want: "web=[]", problem: "no driver address"},
		"remote: or named":                  {container: web("muster.docker.network=bridge"), engine: engineA, want: "web=[192.0.2.1:8000]"},
		"remote: not on its loopback":       {container: web("muster.port=92"), engine: engineA, want: "web=[]", problem: "port 92 is not published"},
		"remote: nor on a bridge's gateway": {container: container{labels: routed, networks: onBridge, ports: "80/tcp>172.17.0.1:8000"}, engine: engineA, want: "web=[]", problem: "publishes no port that proxies can reach"},
		"remote: of an empty bridge":        {container: container{labels: routed, networks: onBridge, ports: "80/tcp>172.19.0.1:8000"}, engine: engineA, want: "web=[]", problem: "publishes no port that proxies can reach"},
		"remote: unless that is its host":   {container: container{labels: routed, networks: onBridge, ports: "80/tcp>172.17.0.1:8000"}, host: "172.17.0.1", want: "web=[172.17.0.1:8000]"},
		"remote: nothing published":         {container: container{labels: "muster.port=22", networks: onBridge}, engine: engineA, want: "web=[]", problem: "another machine's own network"},
		"remote: nothing asks for it":       {container: container{networks: onBridge}, engine: engineA, want: "web=[]"},
		"remote: the lowest is closed":      {container: container{labels: routed, networks: onBridge, ports: "80/tcp 90/tcp>:9000"}, engine: engineA, want: "web=[]", problem: "lowest port, 80, is not published"},
		"remote: and not needed":            {container: container{labels: enabled + serverPort + "90", networks: onBridge, ports: "80/tcp 90/tcp>:9000"}, engine: engineA, want: "@s=[192.0.2.1:9000]"},
		"remote: macvlan":                   {container: container{labels: routed, networks: onBridge + " lan=10.1.0.2"}, engine: engineA, want: "web=[10.1.0.2:80]"},
		"remote: an unknown driver":         {container: container{labels: routed, networks: "lan=10.1.0.2"}, engine: engineA, hidesNetworks: true, want: "web=[]", problem: "GET /networks is refused"},
		"remote: an overlay":                {container: container{networks: "mesh=10.2.0.2", ports: published}, engine: engineA, want: "web=[192.0.2.1:8000]"},
		"remote: a named overlay":           {container: container{networks: "mesh=10.2.0.2", ports: published}, engine: engineA, network: "mesh", want: "web=[10.2.0.2:80]"},
		"remote: the host's network":        {container: container{labels: "muster.port=7", mode: "host", ports: "none"}, engine: engineA, want: "web=[192.0.2.1:7]"},
		"remote: by its stated host":        {container: web(routed), host: "2001:db8::1", want: "web=[[2001:db8::1]:8001]"},
		"remote: with Muster's own IP":      {container: web(routed), engine: engineA, others: []container{musterContainer}, self: inContainer, want: "web=[192.0.2.1:8000]"},

		"local: on loopback":           {container: web(routed), engine: "127.0.0.1:2375", want: "web=[172.17.0.2:80]"},
		"local: on an own IP":          {container: web(routed), engine: "172.20.0.9:2375", self: inContainer, want: "web=[172.17.0.2:80]"},
		"local: at a bridge's gateway": {container: web(routed), engine: "172.17.0.1:2375", want: "web=[172.17.0.2:80]"},
		"local: by a socket proxy":     {container: web(routed), engine: "172.18.0.7:2375", others: []container{{name: "proxy", networks: "back=172.18.0.7"}}, hidesNetworks: true, want: "web=[172.17.0.2:80]"},
		"local: it runs Muster":        {container: web(routed), engine: engineA, self: process{hostname: "0123456789ab"}, want: "web=[172.17.0.2:80]"},
	})
}

func TestTheChoiceAmongNetworks(t *testing.T) {
	web := func(labels string) container { return container{labels: labels, networks: onSeveral} }
	runMappingCases(t, map[string]mappingCase{
		"Muster's label first":      {container: web("Muster.Docker.Network=back traefik.docker.network=front"), network: "front", want: "web=[172.18.0.2:80]"},
		"then Traefik's":            {container: web(enabled + "traefik.docker.network=back"), network: "front", want: "@web=[172.18.0.2:80]"},
		"without Compose's prefix":  {container: web(ofShop + routed + "traefik.docker.network=proxy"), want: "web-shop=[172.20.0.2:80]"},
		"by its ID":                 {container: web(routed + "traefik.docker.network=id-of-back"), want: "web=[172.18.0.2:80]"},
		"then the setting":          {container: web(routed), network: "back", want: "web=[172.18.0.2:80]"},
		"then Muster's own":         {container: web(routed), others: []container{musterContainer}, self: inContainer, want: "web=[172.20.0.2:80]", problem: "warning: it is on the networks"},
		"then one not internal":     {container: web(routed), want: "web=[172.19.0.2:80]", problem: "warning: it is on the networks back, front, shop_proxy, and is dialled on front"},
		"then a bridge":             {container: container{labels: routed, networks: "lan=10.1.0.2 shop_proxy=172.20.0.2", mode: "lan"}, want: "web=[172.20.0.2:80]", problem: "is dialled on shop_proxy"},
		"then the one it began on":  {container: container{labels: routed, networks: onSeveral, mode: "shop_proxy"}, want: "web=[172.20.0.2:80]", problem: "is dialled on shop_proxy"},
		"then the first":            {container: web(enabled), hidesNetworks: true, want: "@web=[172.18.0.2:80]", problem: "is dialled on back"},
		"a label for another":       {container: container{labels: enabled + "traefik.docker.network=lan", networks: onBridge}, want: "@web=[172.17.0.2:80]", problem: `names the network "lan"`},
		"a setting for another":     {container: container{labels: routed, networks: onBridge}, network: "lan", want: "web=[172.17.0.2:80]"},
		"none is Muster's own":      {container: container{labels: routed, networks: onBridge}, others: []container{musterContainer}, self: inContainer, want: "web=[172.17.0.2:80]", problem: "warning: it is dialled on bridge, and Muster's container is only on shop_proxy"},
		"but it is named":           {container: container{labels: routed, networks: onBridge}, others: []container{musterContainer}, self: inContainer, network: "bridge", want: "web=[172.17.0.2:80]"},
		"no doubt if nothing asks":  {container: web("traefik.enable=false"), want: "web=[172.19.0.2:80]"},
		"nor if the host's dialled": {container: container{labels: routed, networks: onSeveral, ports: "80/tcp>:8000"}, prefer: catalog.AddressHost, want: "web=[127.0.0.1:8000]"},
	})
}

func TestWhichContainersFormAService(t *testing.T) {
	const built = ofShop + "com.docker.compose.version=2.40.0 "
	older := func(name, labels string) []container {
		return []container{{name: name, labels: labels, networks: "bridge=172.17.0.3", ports: "80/tcp", created: time.Unix(1, 0)}}
	}
	newer := func(name, labels string) container {
		return container{name: name, labels: labels, networks: onBridge, created: time.Unix(2, 0)}
	}
	runMappingCases(t, map[string]mappingCase{
		"Compose's replicas":     {container: newer("shop-web-1", ofShop), others: older("shop-web-2", ofShop), want: "web-shop=[172.17.0.2:80 172.17.0.3:80]"},
		"but no one-off":         {container: newer("run", ofShop+"com.docker.compose.oneoff=True"), others: older("b", ofShop+"com.docker.compose.oneoff=False"), want: "web-shop=[172.17.0.3:80]"},
		"nor a run of its image": {container: newer("trial", built), others: older("b", built+"com.docker.compose.container-number=1"), want: "trial=[172.17.0.2:80] web-shop=[172.17.0.3:80]"},
		"a label joins them":     {container: newer("a", "muster.docker.service=web-shop"), others: older("b", ofShop), want: "web-shop=[172.17.0.2:80 172.17.0.3:80]"},
		"like names do not":      {container: newer("my-api", ""), others: older("my_api", ""), want: "my-api=[172.17.0.3:80] my-api-9696f2=[172.17.0.2:80]", problem: "so it has a suffix"},
		"no port and no label":   {container: container{labels: ofShop, networks: onBridge, ports: "none"}},
		"one that has ended":     {container: container{labels: enabled, state: "exited", ports: "none"}},
		"unless it is to stay":   {container: container{labels: enabled + "traefik.docker.allowNonRunning=true", state: "exited", ports: "none"}, want: "@web=[]"},
		"Traefik 1's port":       {container: container{labels: enabled + "traefik.port=7 traefik.docker.network=bridge", networks: onBridge}, want: "@web=[172.17.0.2:80] @web=[172.17.0.2:7]"},
		"Swarm's labels":         {container: container{labels: enabled + "traefik.docker.lbswarm=true", networks: onBridge}, want: "@web=[172.17.0.2:80]", problem: "does not read Swarm"},
	})
}

func TestAContainerHasARouteOnlyIfItAsks(t *testing.T) {
	const ownRule = "Host(`{{ .ContainerName }}.{{ index .Labels \"team\" }}`)"
	for _, c := range []struct {
		labels string
		tags   fleet.Tags
		host   string
	}{
		{labels: ""},
		{labels: enabled, tags: fleet.Tags{Domain: "test"}, host: "web-shop.test"},
		{labels: enabled + "team=red", tags: fleet.Tags{Traefik: fleet.TraefikOptions{DefaultRule: ownRule}}, host: "shop-web-1.red"},
		{labels: enabled + "traefik.port=80", tags: fleet.Tags{Domain: "test"}, host: "web.shop.test"},
		{tags: fleet.Tags{ExposeByDefault: true}, host: "web-shop"},
		{labels: enabled + routed + "muster.enable=false"},
		{labels: "traefik.enable=false", tags: fleet.Tags{ExposeByDefault: true}},
	} {
		synctest.Test(t, func(t *testing.T) {
			network := remotetest.Network{}
			network.Serve(t, localSocket, newFakeEngine(container{name: "shop-web-1", labels: ofShop + c.labels, networks: onBridge, ports: "80/tcp"}))
			routes := newObserver(t, "", c.tags).watch(open(t, network, Options{}, process{})).assembled()[0].Routes
			if len(routes) != min(len(c.host), 1) || c.host != "" && !strings.Contains(fmt.Sprint(routes[0].Rule), c.host) {
				t.Errorf("the labels %q give the routes %v, want the host %q", c.labels, routes, c.host)
			}
		})
	}
}
