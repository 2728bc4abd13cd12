package sidecar

import (
	"fmt"
	"maps"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// Problems lists what a service's sidecars ask for and cannot have, whether or not they are connected.
func Problems(service *merged.Service, services translate.Catalog, policy mesh.Policy) (problems []catalog.Problem) {
	report := func(cause, fix string) {
		problem.AddOnce(&problems, problem.Error(problem.Service(service.Name), service.Source, cause, fix))
	}
	seen := map[catalog.ServiceName]bool{}
	for _, sidecar := range service.Sidecars {
		overrideProblems(&sidecar, services, report)
		for _, upstream := range sidecar.Upstreams {
			if seen[upstream.Service] {
				continue
			}
			authorities := services.Authorities()
			switch shape := services.ChainShape(upstream.Service); {
			case namesOf(&sidecar).egressOf(upstream, authorities) != nil:
			case !shape.Exists && authorities.Sidecars.EgressNamed(upstream.Service, sidecar.Service) != nil:
				report(fmt.Sprintf("its upstream %s is an egress that does not allow it", upstream.Service.Name),
					fmt.Sprintf("add %s to that egress's allow, in Muster's configuration; until then connections to it fail", sidecar.Service))
			case !shape.Exists:
				report(fmt.Sprintf("its upstream %s is not registered", upstream.Service),
					"register that service, or correct the name; until then connections to it fail")
				problems[len(problems)-1].Kind = catalog.ProblemUndefinedName
			case upstream.Connect && !services.ThroughGateways().ChainShape(upstream.Service).Meshed:
				report(fmt.Sprintf("its upstream %s has no proxy, and a Connect upstream is never dialled in plain text", upstream.Service),
					"give that service sidecars, link it to a terminating gateway, or name it in a muster.upstream tag; until then connections to it fail")
			case shape.Meshed && !authorities.Plaintext && sidecar.Identity.Authority == "":
				report(fmt.Sprintf("its upstream %s is in the mesh, and there is no authority to sign its own certificate", upstream.Service),
					"make one with muster ca init and pass --ca-dir; until then connections to it fail")
			}
			seen[upstream.Service] = true
		}
	}
	if policy == mesh.Deny && slices.ContainsFunc(service.Sidecars, func(s merged.Sidecar) bool {
		return s.Identity.Authority != "" && s.Inbound != nil && !s.Inbound.Callers.Listed && !s.Inbound.Callers.ByIntentions
	}) {
		report("nobody may call it, as it has no muster.allow and the default policy is to deny",
			"list its callers in muster.allow, or start Muster with --default-policy allow")
	}
	return append(problems, tokenProblems(service, services)...)
}

// tokenProblems reports the JWTs that a service's intentions ask for, and that its sidecars cannot verify or treat otherwise than Consul's.
func tokenProblems(service *merged.Service, c translate.Catalog) (problems []catalog.Problem) {
	i := slices.IndexFunc(service.Sidecars, func(s merged.Sidecar) bool { return s.Inbound != nil && s.Inbound.Callers.ByIntentions })
	if i < 0 {
		return nil
	}
	report := func(cause, fix string) {
		problems = append(problems, problem.Error(problem.Service(service.Name), service.Source, cause, fix))
	}
	intentions := c.Intentions(service.Sidecars[i].Identity.Service.Name)
	providers := intentions.Providers
	if len(providers) > 0 && intentions.Default == mesh.Allow {
		problems = append(problems, problem.Warning(problem.Service(service.Name), service.Source,
			"an intention asks for a JWT that Consul's own proxies do not check, as the default policy is to allow",
			"see that its callers send the token, as Muster's do check it, and make the default policy deny"))
	}
	if len(providers) > 0 && !translate.IsHTTP(service.Sidecars[i].Inbound.Protocol) {
		report("an intention asks its callers for a JWT, and it does not speak HTTP", "set its protocol to http; until then that intention denies")
	}
	for _, name := range slices.Sorted(maps.Keys(providers)) {
		if providers[name] == nil {
			report(fmt.Sprintf("an intention asks its callers for a JWT from %s, and Muster has no usable jwt-provider entry of that name", name),
				`write or correct the entry, and give Muster's token mesh = "read"; until then no token of that provider is accepted`)
		}
	}
	return problems
}

// QuarantineProblem says that the sidecars of a service reject the cluster of a target.
func QuarantineProblem(sidecarsOf catalog.ServiceName, target translate.Target, message nack.Message) catalog.Problem {
	return problem.Error(problem.Service(target.Service), "xds",
		fmt.Sprintf("its cluster %s is quarantined, as the sidecars of %s reject it: %s", target.Name(), sidecarsOf, message.Quote()),
		"correct its registration, or their upstream; until then they are served its last accepted form")
}

// CanRollBackTo reports whether an earlier form of a cluster protects its connections as the wanted one does.
func CanRollBackTo(earlier, wanted *resource.Resource) bool {
	var a, b clusterv3.Cluster
	return proto.Unmarshal(earlier.Body, &a) == nil && proto.Unmarshal(wanted.Body, &b) == nil &&
		proto.Equal(a.GetTransportSocket(), b.GetTransportSocket())
}
