package traefikimport

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/traefikimport/static"
	"github.com/muster/muster/internal/lists"
)

func (im *importer) addConsul(c *static.ConsulCatalog) {
	const provider = "providers.consulCatalog"
	consul := im.root.section("consul", provider)
	address := cmp.Or(c.Endpoint.Address, os.Getenv("CONSUL_HTTP_ADDR"), "127.0.0.1:8500")
	// Consul's client speaks TLS only if the scheme says so, where a file of a CA is enough for Muster.
	if !strings.Contains(address, "://") && (c.Endpoint.Scheme != "" || c.Endpoint.TLS != nil) {
		address = cmp.Or(c.Endpoint.Scheme, "http") + "://" + address
	}
	consul.text("address", im.withoutPassword(provider+".endpoint.address", address), "endpoint.address")
	consul.text("datacenter", c.Endpoint.Datacenter, "endpoint.datacenter")
	tokenFile := im.secret(provider+".endpoint.token", "consul.token", c.Endpoint.Token, "CONSUL_HTTP_TOKEN")
	consul.text("token_file", tokenFile, "endpoint.token")
	im.addClientTLS(consul, "consul", provider+".endpoint.tls", c.Endpoint.TLS)
	if c.Endpoint.Token != "" {
		im.report.add(ToDo, provider+".endpoint.token", `Muster also reads agents. The token's policy needs agent_prefix "" { policy = "read" }.`)
	}
	im.admitGateways(tokenFile, c.Endpoint.Token)

	if c.ConnectAware || c.ConnectByDefault || c.ServiceName != "" {
		im.fleet.text("mesh_name", cmp.Or(c.ServiceName, "traefik"), "connectAware and serviceName, so that the intentions still hold")
	}
	if slices.ContainsFunc(nonEmpty(append(c.Namespaces, c.Namespace)...), func(name string) bool { return name != catalog.DefaultNamespace }) {
		im.closeAll(provider+".namespaces", "Muster reads only Consul's default namespace, whose services Traefik may not have exposed.")
	}
}

// admitGateways lets the holder of Traefik's Consul token join the fleet. Where Consul has ACLs, a fleet that lists no
// credential admits nobody.
func (im *importer) admitGateways(tokenFile string, token static.Secret) {
	const shortestToken = 16
	if tokenFile == "" || len(token) < shortestToken {
		im.report.add(ToDo, "providers.consulCatalog", "If Consul has ACLs on, list in the fleet's credentials the tokens that its gateways will have.")
		return
	}
	auth := im.root.section("auth", "Consul has ACLs, so gateways must prove who they are. They do it with Traefik's token.")
	auth.list("methods", []string{"token"}, "add consul for sidecars")
	auth.addNamed("tokens", "traefik", "").text("file", tokenFile, "")
	im.envoy().section("xds", "").text("token_file", tokenFile, "")
	im.fleet.section("credentials", "").list("tokens", []string{"traefik"}, "")
}

// envoy returns the section that muster run reads.
func (im *importer) envoy() section {
	return im.root.section("envoy", "These are for muster run --config.")
}

func (im *importer) addNomad(n *static.Nomad) {
	const provider = "providers.nomad"
	nomad := im.root.section("nomad", provider)
	address := cmp.Or(n.Endpoint.Address, os.Getenv("NOMAD_ADDR"), "http://127.0.0.1:4646")
	nomad.text("address", im.withoutPassword(provider+".endpoint.address", address), "endpoint.address")
	nomad.text("region", n.Endpoint.Region, "endpoint.region")
	nomad.text("token_file", im.secret(provider+".endpoint.token", "nomad.token", n.Endpoint.Token, "NOMAD_TOKEN"), "endpoint.token")
	if n.Endpoint.Token != "" {
		im.report.add(ToDo, provider+".endpoint.token", `Muster also reads nodes, which Traefik does not. The token's policy needs node { policy = "read" }.`)
	}
	im.addClientTLS(nomad, "nomad", provider+".endpoint.tls", n.Endpoint.TLS)

	namespaces := nonEmpty(append(n.Namespaces, n.Namespace)...)
	if slices.Contains(namespaces, "*") {
		im.report.add(Lost, provider+".namespaces", `A fleet has no "*". List each namespace in nomad.namespaces, and in the fleet's namespaces and hosts.`)
		namespaces = slices.DeleteFunc(namespaces, func(name string) bool { return name == "*" })
	}
	if len(namespaces) == 0 {
		namespaces = []string{catalog.DefaultNamespace}
	}
	nomad.list("namespaces", namespaces, "namespaces")
	// The services of all other catalogs are in the default namespace.
	namespaces = lists.SortedSet(append(namespaces, catalog.DefaultNamespace))
	if len(namespaces) > 1 {
		im.fleet.list("namespaces", namespaces, "")
		shared := im.fleet.add("hosts", newSection(), "As in Traefik, the routers of all namespaces rank alike on every host.")
		shared.list("names", []string{"*"}, "")
		shared.list("namespaces", namespaces, "")
	}
}

func (im *importer) addMarathon(m *static.Marathon) {
	const provider = "providers.marathon"
	marathon := im.root.section("marathon", provider)
	// Traefik takes members as http://A:8080,B:8080.
	members := strings.Split(cmp.Or(m.Endpoint, "http://127.0.0.1:8080"), ",")
	for i, member := range members {
		if scheme, _, hasScheme := strings.Cut(members[0], "://"); hasScheme && !strings.Contains(member, "://") {
			member = scheme + "://" + member
		}
		members[i] = im.withoutPassword(provider+".endpoint", member)
	}
	marathon.list("urls", members, "endpoint")
	marathon.text("username", m.Basic.HTTPBasicAuthUser, "basic.httpBasicAuthUser")
	password := im.secret(provider+".basic.httpBasicPassword", "marathon.password", m.Basic.HTTPBasicPassword, "MUSTER_MARATHON_PASSWORD")
	marathon.text("password_file", password, "basic.httpBasicPassword")
	marathon.text("token_file", im.secret(provider+".dcosToken", "marathon.token", m.DCOSToken, ""), "dcosToken")
	im.addClientTLS(marathon, "marathon", provider+".tls", m.TLS)
	marathon.duration("dial_timeout", m.DialerTimeout, "dialerTimeout")
	marathon.duration("request_timeout", m.ResponseHeaderTimeout, "responseHeaderTimeout")
	marathon.duration("keep_alive", m.KeepAlive, "keepAlive")
	im.preferHostAddresses(m.ForceTaskHostname, provider+".forceTaskHostname")
}

func (im *importer) addDocker(d *static.Docker) {
	const provider = "providers.docker"
	docker := im.root.section("docker", provider)
	address := cmp.Or(d.Endpoint, "unix:///var/run/docker.sock")
	if strings.HasPrefix(address, "ssh:") || strings.HasPrefix(address, "npipe:") {
		im.report.add(Lost, provider+".endpoint", "Muster reaches Docker only by unix:// or tcp://. Forward the engine's socket, and name that in docker.address.")
	}
	docker.text("address", im.withoutPassword(provider+".endpoint", address), "endpoint")
	docker.text("network", d.Network, "network")
	im.addClientTLS(docker, "docker", provider+".tls", d.TLS)
	im.preferHostAddresses(d.UseBindPortIP, provider+".useBindPortIP")
}

func (im *importer) preferHostAddresses(wanted bool, option string) {
	if wanted && im.root.find("address_mode") == nil {
		im.root.text("address_mode", "host", option+"; it holds for every source")
	}
}

// addClientTLS writes the keys with which a source reaches its catalog over TLS.
func (im *importer) addClientTLS(source section, name, option string, tls *static.ClientTLS) {
	if tls != nil {
		source.text("ca_file", im.pathOrPEM(option+".ca", tls.CA, name+"-ca.pem"), "tls.ca")
		source.text("cert_file", im.pathOrPEM(option+".cert", tls.Cert, name+"-cert.pem"), "tls.cert")
		source.text("key_file", im.pathOrPEM(option+".key", tls.Key, name+"-key.pem"), "tls.key")
	}
}

// withoutPassword removes the user and the password from an address, and says so.
func (im *importer) withoutPassword(option, address string) string {
	at := strings.LastIndex(address, "@")
	if at < 0 || strings.HasPrefix(address, "unix:") {
		return address
	}
	im.report.add(ToDo, option, "The user and the password of this address are not in the result. Add them, and keep others from reading it.")
	if scheme, _, hasScheme := strings.Cut(address[:at], "://"); hasScheme {
		return scheme + "://" + address[at+1:]
	}
	return address[at+1:]
}
