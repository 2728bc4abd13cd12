package auth

import (
	"slices"

	"github.com/muster/muster/catalog"
)

// grant is one way in which the policy lets a credential act as a proxy.
type grant struct {
	// needs is what Consul has to let the token write, if anything.
	needs Resource
	// services are those that a gRPC library may then ask for.
	services []catalog.ServiceName
}

// names returns those by which the policy knows a certificate or a token from a file.
func (p *Principal) names(policy *Policy) (names []Name, err error) {
	switch p.method {
	case None, ConsulToken, WorkloadIdentity:
	case Certificate:
		names, _, err = policy.namesOf(p.credential.Chain)
	case FileToken:
		names = policy.Tokens[DigestOf(p.credential.Token)]
		if len(names) == 0 {
			err = invalid(unknownToken)
		}
	}
	return names, err
}

// grants returns the ways in which the credential may act as a proxy, or an error if there is none.
func (p *Principal) grants(policy *Policy, proxy Proxy) (grants []grant, err error) {
	names, err := p.names(policy)
	switch {
	case err != nil:
		return nil, err
	case p.method == None && policy.listsCredentialsFor(proxy):
		return nil, &Refusal{Forbidden, "no credential can be checked for it", "the configuration lists its credentials, " +
			"but Consul's ACLs are off, or Consul has not answered yet: turn them on, or remove the list"}
	case p.method == None:
		return []grant{{}}, nil
	case proxy.Proxyless:
		for _, clients := range policy.Proxyless {
			grants = append(grants, p.grantsAmong(clients.Members, names, clients.Services)...)
		}
		err = forbidden("no entry of auth.grpc_clients lists it")
	case proxy.Fleet == "":
		return p.sidecarGrants(policy, names, proxy)
	case policy.Fleets[proxy.Fleet].IsEmpty():
		return nil, &Refusal{Reason: Forbidden, Message: "no credential may join this fleet: " + HowToAdmit}
	default:
		grants = p.grantsAmong(policy.Fleets[proxy.Fleet], names, nil)
		err = forbidden("it is not among the credentials of gateway %s", proxy.Fleet)
	}
	if len(grants) == 0 {
		return nil, err
	}
	return grants, nil
}

// grantsAmong returns the ways in which the credential is one of some members.
func (p *Principal) grantsAmong(members Members, names []Name, services []catalog.ServiceName) (grants []grant) {
	if slices.ContainsFunc(names, func(name Name) bool { return slices.Contains(members.Names, name) }) ||
		p.method == WorkloadIdentity && slices.Contains(members.Jobs, Job{p.workload.Namespace, p.workload.Job}) ||
		p.method == ConsulToken && slices.Contains(members.Accessors, p.accessor) {
		return []grant{{services: services}}
	}
	if p.method == ConsulToken {
		for _, resource := range members.Writers {
			grants = append(grants, grant{resource, services})
		}
	}
	return grants
}

// sidecarGrants returns the way in which the credential may act as a sidecar: by its rights in the service's own
// catalog, or because the policy names it.
func (p *Principal) sidecarGrants(policy *Policy, names []Name, proxy Proxy) ([]grant, error) {
	options, service := p.authenticator.options, proxy.Service
	switch {
	// The token is checked in the default namespace, which is the only one that is read from Consul.
	case p.method == ConsulToken && service.Source == options.Consul.Name() && service.Name.Namespace == catalog.DefaultNamespace:
		return []grant{{needs: Resource{"service", service.Name.Name}}}, nil
	case p.method == WorkloadIdentity && service.Source == options.Nomad.Name() &&
		service.Name.Namespace == p.workload.Namespace && proxy.Allocation == p.workload.Allocation:
		return []grant{{}}, nil
	case slices.ContainsFunc(names, func(name Name) bool { return slices.Contains(policy.Sidecars[name], service) }):
		return []grant{{}}, nil
	}
	return nil, forbidden("this %s credential does not prove that sidecar of service %s from %s", p.method, service.Name, service.Source)
}
